# GRPO with TRL 1.20 on two GPUs: a trainer on one, and on the other a vLLM engine that loads its LoRA adapter.
# `make test-engines` runs it on the CPU with a smaller model; see docs/rl.md. Build the trainer's image with
#   docker build -t registry.example.com/trl:1.20.0 -f examples/trl.Dockerfile examples
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: trl}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: trl}
spec:
  podTemplate:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: trl}
      containers:
        - name: worker
          volumeMounts:
            - {name: data, mountPath: /data} # the engine reads each adapter where the trainer wrote it
  models:
    - name: policy
      path: Qwen/Qwen2.5-0.5B-Instruct
      runtime: vllm
      router: {kind: none} # TRL takes one engine's URL, for samples and updates alike
      # TRL needs room for max_staleness + 2 adapters.
      args: [--enable-lora, --max-lora-rank, "8", --max-loras, "3", --logprobs-mode, processed_logprobs]
      engines:
        - {name: engine, gpus: 1, stableAddresses: true, scaling: Fixed}
  ray:
    image: registry.example.com/trl:1.20.0
    head: {gpus: 1}
    job:
      runId: "1" # another one resumes from the last checkpoint
      backoffLimit: 3
      activeDeadlineSeconds: 14400
      shutdownAfterFinish: true
      entrypoint: >-
        python3 /app/trl_grpo.py --model Qwen/Qwen2.5-0.5B-Instruct --vllm_server_base_url $(models.policy.urls)
        --output_dir /data/checkpoints --max_steps 100 --save_steps 10 --learning_rate 1e-4 --max_staleness 1
        --num_generations 4 --max_completion_length 64 --token_budget 2048 --report_to none --disable_tqdm true
