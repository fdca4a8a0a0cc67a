"""A preStop command for a process that would cut its streams on SIGTERM: it holds the signal back until they end."""

from collections.abc import Sequence

from workerpool.specs.group import PRE_STOP_SECONDS

# Bash alone, because not every engine's image has curl or Python. An engine that refuses to say may be busy.
SCRIPT = """sleep "$1"
busy="($4)([{][^}]*[}])? [1-9]|^HTTP/1.. 401"
while exec 3<>"/dev/tcp/$2/$3"; do
  printf 'GET %s HTTP/1.0\\r\\nAuthorization: Bearer %s\\r\\n\\r\\n' "$5" "${WORKERPOOL_ENGINE_KEY:-none}" >&3
  read -t 10 -rd '' metrics <&3
  [[ $metrics =~ $busy ]] || break
  sleep 1
done"""


def wait_until_idle(host: str, port: int, path: str, gauges: Sequence[str]) -> list[str]:
    arguments = [str(PRE_STOP_SECONDS), host, str(port), "|".join(gauges), path]
    return ["bash", "-c", SCRIPT, "wait-until-idle", *arguments]
