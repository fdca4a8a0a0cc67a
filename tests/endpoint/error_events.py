"""How streams end at vLLM 0.32.0, SGLang 1.0.1 and llama.cpp, in the shapes that their sources write."""

from tests.endpoint.servers import CHAT

COMPLETIONS, MESSAGES, RESPONSES = "/v1/completions", "/v1/messages", "/v1/responses"
DONE = b"data: [DONE]\n\n"


def event(name, fields=b""):
    return b'event: %b\ndata: {"type":"%b"%b}\n\n' % (name, name, fields)


def choice(finish_reason, text=b"Hi"):
    return b'data: {"choices":[{"index":0,"delta":{"content":"%b"},"finish_reason":%b}]}\n\n' % (text, finish_reason)


def response(name, status):
    """It repeats the request's instructions and tools, which can be far longer than any tail."""
    return event(name, b',"response":{"status":"%b","error":null,"instructions":"%b"}' % (status, b"x" * 10_000))


FIRST = {
    CHAT: choice(b"null"),
    COMPLETIONS: choice(b"null"),
    MESSAGES: event(b"message_start"),
    RESPONSES: response(b"response.created", b"in_progress"),
}
VLLM_ERROR = b'data: {"error": {"message": "Internal server error", "type": "InternalServerError", "code": 500}}\n\n'
SGLANG_ERROR = b'data: {"error": {"object": "error", "message": "Generation aborted.", "code": 503}}\n\n'
LLAMA_ERROR = b'{"code":500,"message":"Context size has been exceeded.","type":"server_error"}'
MESSAGES_ERROR = event(b"error", b',"error":{"type":"internal_error","message":"It broke."}')

FAILED = {
    "vllm chat": (CHAT, VLLM_ERROR + DONE),
    "vllm completions": (COMPLETIONS, VLLM_ERROR + DONE),
    "vllm abort": (CHAT, choice(b'"abort"') + DONE),
    "vllm messages": (MESSAGES, MESSAGES_ERROR),
    "vllm responses": (RESPONSES, event(b"response.output_text.delta")),
    "vllm responses abort": (RESPONSES, response(b"response.completed", b"cancelled")),
    "sglang chat": (CHAT, SGLANG_ERROR + DONE),
    "sglang completions abort": (COMPLETIONS, choice(b'"abort"') + DONE),
    "sglang messages": (MESSAGES, MESSAGES_ERROR + event(b"message_stop")),
    "sglang responses": (RESPONSES, response(b"response.failed", b"failed")),
    "llama.cpp chat": (CHAT, b'data: {"error":%b}\n\n' % LLAMA_ERROR),
    "llama.cpp messages": (MESSAGES, b"event: error\ndata: %b\n\n" % LLAMA_ERROR),
    "llama.cpp responses": (RESPONSES, b'data: {"error":%b}\n\n' % LLAMA_ERROR),
}
WHOLE = {
    "chat": (CHAT, choice(b'"stop"') + DONE),
    "an answer about errors": (CHAT, choice(b'"length"', rb"\nevent: error\n\"finish_reason\":\"abort\"") + DONE),
    "messages": (MESSAGES, event(b"message_stop")),
    "responses": (RESPONSES, response(b"response.completed", b"completed")),
    "responses out of tokens": (RESPONSES, response(b"response.incomplete", b"incomplete")),
}
