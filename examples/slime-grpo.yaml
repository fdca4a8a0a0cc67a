# GRPO with slime on one node of eight GPUs: a trainer on four, and four SGLang engines that it sends its weights to.
# It has not been run; see docs/trainers.md. Build the image in a checkout of THUDM/slime at 624b824a8:
#   docker build -f docker/Dockerfile --build-arg SLIME_COMMIT=624b824a8 -t registry.example.com/slime:624b824a8 .
#
# Before the first run, put on the claim the model, the data set zhuzilin/gsm8k, and the model as converted by slime's
# tools/convert_hf_to_torch_dist.py.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: slime}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: slime}
spec:
  podTemplate:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: slime}
      containers:
        - name: worker
          volumeMounts:
            - {name: data, mountPath: /data}
  models:
    - name: policy
      path: /data/Qwen2.5-0.5B-Instruct
      runtime: sglang
      image: registry.example.com/slime:624b824a8 # it holds the SGLang that slime patches
      args: [--mem-fraction-static, "0.7", --trust-remote-code]
      router: {kind: none} # slime starts a router of its own
      engines:
        - {name: engine, replicas: 4, gpus: 1, stableAddresses: true}
  ray:
    image: registry.example.com/slime:624b824a8
    head:
      gpus: 4
      resources:
        requests: {cpu: "32"}
        limits: {memory: 256Gi}
    job:
      runId: "1"
      backoffLimit: 5
      shutdownAfterFinish: true
      runtimeEnv:
        env_vars:
          PYTHONPATH: /root/Megatron-LM
          PYTHONUNBUFFERED: "1"
          CUDA_DEVICE_MAX_CONNECTIONS: "1"
          RAY_USE_UVLOOP: "0"
      # slime asks each engine how many GPUs it has. The weights go by disk, since a trainer and an engine in
      # different pods do not see each other's GPUs.
      entrypoint: >-
        python3 /root/slime/train.py
        --rollout-external-engine-addrs $(models.policy.addrs)
        --update-weight-mode full --update-weight-transport disk --update-weight-disk-dir /data/updates
        --actor-num-nodes 1 --actor-num-gpus-per-node 4
        --hf-checkpoint /data/Qwen2.5-0.5B-Instruct --ref-load /data/Qwen2.5-0.5B-Instruct_torch_dist
        --load /data/checkpoints --save /data/checkpoints --save-interval 20
        --swiglu --num-layers 24 --hidden-size 896 --ffn-hidden-size 4864 --num-attention-heads 14
        --use-rotary-position-embeddings --disable-bias-linear --add-qkv-bias --normalization RMSNorm
        --norm-epsilon 1e-6 --rotary-base 1000000 --group-query-attention --num-query-groups 2 --vocab-size 151936
        --prompt-data /data/gsm8k/train.parquet --input-key messages --label-key label --apply-chat-template
        --rollout-shuffle --rm-type math --num-rollout 100 --rollout-batch-size 32 --n-samples-per-prompt 8
        --rollout-max-response-len 1024 --rollout-temperature 0.8 --global-batch-size 256
        --advantage-estimator grpo --use-kl-loss --kl-loss-coef 0.00 --kl-loss-type low_var_kl --entropy-coef 0.00
        --eps-clip 0.2 --eps-clip-high 0.28
        --optimizer adam --lr 1e-6 --lr-decay-style constant --weight-decay 0.1 --adam-beta1 0.9 --adam-beta2 0.98
        --tensor-model-parallel-size 1 --pipeline-model-parallel-size 1 --use-dynamic-batch-size
        --max-tokens-per-gpu 9216
        --attention-dropout 0.0 --hidden-dropout 0.0 --accumulate-allreduce-grads-in-fp32 --attention-softmax-in-fp32
        --attention-backend flash
