# From the top of the checkout: docker compose -f deploy/compose.yaml up --build
services:
  stallproxy:
    build: ..
    image: stallproxy
    environment:
      STALLPROXY_UPSTREAM: ${STALLPROXY_UPSTREAM:-https://api.openai.com/v1}
      STALLPROXY_TRAIL: /data/trail.db
    # Other services use OPENAI_BASE_URL=http://stallproxy:8484/v1. This is for the host.
    ports: ["127.0.0.1:8484:8484"]
    # Lets upstream name a model server on the host, on Linux too.
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["trail:/data"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Open streams get drain_timeout (25 s), and then the records are written. The default is 10 s.
    stop_grace_period: 35s

volumes:
  trail:
