from workerpool.api.status import JobStatus
from workerpool.cli.job_logs import Output


def test_a_log_that_is_sent_again_or_completed_from_the_status_is_printed_once(capsys):
    output = Output(JobStatus(), tail=1, as_json=False)
    output.add("one\ntwo\nthr")
    output.add("one\n")
    output.add("two\nthree\nfo", offset=4)
    output.end(kept="two\nthree\nfour\nfive\n")
    assert capsys.readouterr().out == "two\nthree\nfour\nfive\n"
