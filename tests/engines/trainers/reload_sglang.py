"""A job that gives SGLang other weights from disk, with no version and no key. Usage: reload_sglang.py URL FOLDER

It then notes in `FOLDER/samples`, again and again, what a text's log-probability is and what it was before.
"""

import contextlib
import http.client
import json
import sys
import time
import urllib.request
from pathlib import Path

TOKENS = [504, 3575, 282, 4649, 314, 7042, 30]


def post(url, **body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as answer:
        return json.load(answer)


def log_probability(engine):
    asked = {"sampling_params": {"max_new_tokens": 1}, "return_logprob": True, "logprob_start_len": 0}
    answer = post(f"{engine}/generate", input_ids=TOKENS, **asked)
    return sum(entry[0] for entry in answer["meta_info"]["input_token_logprobs"][1:])


def main(engine, folder):
    before = log_probability(engine)
    assert post(f"{engine}/update_weights_from_disk", model_path=f"{folder}/trained")["success"]
    attempt = time.time_ns()
    while True:
        with contextlib.suppress(OSError, http.client.HTTPException):  # Like a trainer, it asks again.
            sample = {"attempt": attempt, "before": before, "after": log_probability(engine)}
            with (folder / "samples").open("a") as samples:
                print(json.dumps(sample), file=samples)
        time.sleep(1)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
