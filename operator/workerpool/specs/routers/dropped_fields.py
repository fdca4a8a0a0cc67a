"""The fields that engines obey and a router leaves out, by runtime and path. Harmless ones are not listed.

A router parses a request into a type of its own, and sends that on. A test asks the real ones.
"""


def _fields(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CHAT, EMBEDDINGS, RESPONSES = "/v1/chat/completions", "/v1/embeddings", "/v1/responses"

BY_VLLM_ROUTER = {
    "vllm": {
        EMBEDDINGS: _fields(
            "add_special_tokens cache_salt embed_dtype endianness mm_processor_kwargs padding priority "
            "truncate_prompt_tokens truncation_side use_activation"
        )
    },
    "sglang": {EMBEDDINGS: _fields("embed_override_token_id embed_overrides lora_path priority")},
    "llamacpp": {EMBEDDINGS: _fields("embd_normalize")},
}

BY_SGLANG_ROUTER = {
    "vllm": {
        **BY_VLLM_ROUTER["vllm"],
        CHAT: _fields(
            "add_generation_prompt add_special_tokens allowed_token_ids bad_words cache_salt chat_template documents "
            "echo include_reasoning include_stop_str_in_output length_penalty logprob_token_ids media_io_kwargs "
            "mm_processor_kwargs priority prompt_logprobs repetition_detection return_prompt_text return_token_ids "
            "return_token_offsets return_tokens_as_token_ids spaces_between_special_tokens structured_outputs "
            "thinking_token_budget truncate_prompt_tokens truncation_side use_beam_search vllm_xargs watermarking"
        ),
        RESPONSES: _fields(
            "cache_salt chat_template_kwargs enable_response_messages ignore_eos include_reasoning "
            "include_stop_str_in_output logit_bias media_io_kwargs mm_processor_kwargs previous_input_messages seed "
            "skip_special_tokens stop_token_ids structured_outputs vllm_xargs watermarking"
        ),
    },
    "sglang": {
        **BY_VLLM_ROUTER["sglang"],
        CHAT: _fields(
            "cache_salt custom_logit_processor custom_params extra_key images_config input_ids max_dynamic_patch "
            "min_dynamic_patch mm_processor_kwargs priority return_cached_tokens_details return_meta_info "
            "return_prompt_token_ids return_routed_experts return_sampling_mask return_token_ids stop_regex thinking "
            "use_audio_in_video video_config watermark"
        ),
        RESPONSES: _fields("cache_salt chat_template_kwargs extra_key"),
    },
    "llamacpp": {
        **BY_VLLM_ROUTER["llamacpp"],
        CHAT: _fields(
            "dry_multiplier dynatemp_range grammar grammar_lazy grammar_triggers json_schema lora mirostat n_keep "
            "n_predict n_probs reasoning_format repeat_last_n repeat_penalty samplers top_n_sigma typical_p "
            "xtc_probability"
        ),
    },
}
