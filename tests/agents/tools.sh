# What an agent's tools make of each address, a line for each tool.
# Arguments: a Python with pip, requests and httpx; the certificate to trust; the addresses.
python=$1 certificate=$2
shift 2

try() {
  local tool=$1
  shift
  echo "$tool $url: $("$@" 2>&1 | tr '\n' ' ')"
}

# A tool that names its own certificate accepts no other, so it fails if it is decrypted.
for url; do
  try git git -c http.sslCAInfo="$certificate" ls-remote "$url/demo.git" main
  try curl curl -sS --cacert "$certificate" "$url/page"
  try pip "$python" -m pip index versions demo --index-url "$url/simple" --cert "$certificate" \
    --retries 0 --no-cache-dir --disable-pip-version-check
  try npm npm view package version --registry "$url" --cafile "$certificate" \
    --fetch-retries 0 --no-update-notifier
  try requests "$python" -c "import requests
print(requests.get('$url/page', verify='$certificate').text)"
  try httpx "$python" -c "import httpx, ssl
print(httpx.get('$url/page', verify=ssl.create_default_context(cafile='$certificate')).text)"
  try fetch node --use-env-proxy --no-warnings -e "fetch('$url/page').then(r => r.text()).then(console.log)"
done
