# The trainer's image for trl-grpo.yaml. `kernels` fetches TRL's attention kernel from the Hugging Face hub at first use.
FROM docker.io/vllm/vllm-openai:v0.32.0
RUN python3 -m pip install --no-cache-dir 'trl[kernels]==1.20.0' peft==0.22.0 'ray[default]==2.61.0'
COPY trl_grpo.py /app/
