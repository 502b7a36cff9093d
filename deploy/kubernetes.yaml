# stallproxy as a native sidecar: it starts before the app, and stops after it.
# An ordinary container would get SIGTERM with the app, and cut the streams that the app still needs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
    spec:
      # The app may take 30 s to stop. Only then does the proxy drain (25 s) and write its records.
      terminationGracePeriodSeconds: 65
      initContainers:
        - name: stallproxy
          image: stallproxy # as you pushed it
          restartPolicy: Always
          env:
            - {name: STALLPROXY_UPSTREAM, value: "https://api.openai.com/v1"}
            - {name: STALLPROXY_MAX_REQUEST_SIZE, value: 64MiB}
            - {name: STALLPROXY_MAX_BUFFERED, value: 192MiB}
          ports:
            - {name: stallproxy, containerPort: 8484}
          startupProbe:
            httpGet: {path: /_stallproxy/health, port: 8484}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /_stallproxy/health, port: 8484}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: your-app
          env:
            - {name: OPENAI_BASE_URL, value: "http://127.0.0.1:8484/v1"}
