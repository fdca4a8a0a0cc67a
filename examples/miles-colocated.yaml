# GRPO with Miles on 16 GPUs that the trainer and its SGLang engines share. Miles starts the engines itself, inside Ray.
# A failed attempt is run again, and resumes from its checkpoint. Its shape has run, but not Miles; see
# docs/trainers.md. Build the image in a checkout of radixark/miles at 688cf82b9:
#   docker build -f docker/Dockerfile --build-arg MILES_COMMIT=688cf82b9 -t registry.example.com/miles:688cf82b9 .
#
# Before the first run, put on the claim the model, the data set zhuzilin/gsm8k, and the model as converted by Miles'
# tools/convert_hf_to_torch_dist.py.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: colocated # not the pool's, so the checkpoints outlast it
spec:
  accessModes: [ReadWriteMany] # every node writes its share of a checkpoint
  resources:
    requests: {storage: 500Gi}
---
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata:
  name: colocated
spec:
  ray:
    image: registry.example.com/miles:688cf82b9
    args: [--object-store-memory, "32000000000"]
    resources:
      requests: {cpu: "64"}
      limits: {memory: 512Gi}
    podTemplate:
      spec:
        tolerations:
          - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        volumes:
          - name: shared-memory # /dev/shm, for Ray's object store and for NCCL; it counts towards the memory limit
            emptyDir: {medium: Memory, sizeLimit: 64Gi}
          - name: data
            persistentVolumeClaim: {claimName: colocated}
        containers:
          - name: worker
            volumeMounts:
              - {name: data, mountPath: /data}
    head:
      gpus: 8
      rollout: {type: OnDelete} # an edit does not end the run
    workerGroups:
      - {name: gpu, replicas: 1, gpus: 8, rollout: {type: OnDelete}}
    job:
      runId: "1"
      backoffLimit: 5
      shutdownAfterFinish: true
      runtimeEnv:
        env_vars:
          PYTHONPATH: /root/miles:/root/Megatron-LM
          PYTHONUNBUFFERED: "1"
          CUDA_DEVICE_MAX_CONNECTIONS: "1"
          MILES_EXPERIMENTAL_ROLLOUT_REFACTOR: "1"
      # With --load the same as --save, Miles resumes; while that folder is empty it starts from --ref-load.
      entrypoint: >-
        python3 /root/miles/train.py
        --colocate --actor-num-nodes 2 --actor-num-gpus-per-node 8
        --rollout-num-gpus-per-engine 1 --sglang-mem-fraction-static 0.7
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
