"""Keeps a Ray that ignores its token from starting. It would run any code that anyone sent it."""

# It prints "ray, version 2.52.0". The kubelet would take `$(...)` for a variable, so the script has backticks.
SCRIPT = """version=`ray --version 2> /dev/null | sed -n 's/^ray, version //p'`
case $version in [01].* | 2.[0-9].* | 2.[1-4][0-9].* | 2.5[01].*)
  echo "Ray $version has no token authentication; use an image with Ray 2.52 or later, or set ray.auth.enabled: false"
  exit 1
esac
exec "$@"
"""
WRAPPER = ("sh", "-c", SCRIPT, "check-ray-version")
