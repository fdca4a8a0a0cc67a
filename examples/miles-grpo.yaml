# GRPO with Miles on 16 GPUs: a trainer on eight, and eight SGLang engines that it sends its weights to.
# It has not been run; see docs/trainers.md. Build the image in a checkout of radixark/miles at 688cf82b9:
#   docker build -f docker/Dockerfile --build-arg MILES_COMMIT=688cf82b9 -t registry.example.com/miles:688cf82b9 .
#
# It needs a ReadWriteMany claim called `miles` with the model, the data set zhuzilin/gsm8k, and the model as converted
# by Miles' tools/convert_hf_to_torch_dist.py.
# It also needs the provider, from this repository:
#   kubectl create configmap miles-provider --from-file=examples/miles_engines.py \
#     --from-file=operator/workerpool/trainer/engine_list.py
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: grpo-trainer}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [grpo-engines], verbs: [list, watch]}
  - apiGroups: [""] # Miles has the engines replaced before it tries a failed update again
    resources: [pods]
    resourceNames:
      [grpo-policy-engine-0-0, grpo-policy-engine-1-0, grpo-policy-engine-2-0, grpo-policy-engine-3-0,
       grpo-policy-engine-4-0, grpo-policy-engine-5-0, grpo-policy-engine-6-0, grpo-policy-engine-7-0]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: grpo-trainer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: grpo-trainer}
subjects:
  - {kind: ServiceAccount, name: default} # or the serviceAccountName of ray.podTemplate
---
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata:
  name: grpo
spec:
  podTemplate:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: miles}
      containers:
        - name: worker
          volumeMounts:
            - {name: data, mountPath: /data}
  models:
    - name: policy
      path: /data/Qwen2.5-0.5B-Instruct
      runtime: sglang
      image: registry.example.com/miles:688cf82b9 # it holds Miles' fork of SGLang
      args: [--mem-fraction-static, "0.7", --trust-remote-code]
      router: {kind: none} # Miles starts a router of its own
      engines:
        - {name: engine, replicas: 8, gpus: 1}
  ray:
    image: registry.example.com/miles:688cf82b9
    podTemplate:
      spec:
        volumes:
          - name: provider
            configMap: {name: miles-provider}
        containers:
          - name: worker
            volumeMounts:
              - {name: provider, mountPath: /provider}
    head: # it trains too, as in Miles' scripts; for more nodes add workerGroups and raise --actor-num-nodes
      gpus: 8
      resources:
        requests: {cpu: "64"}
        limits: {memory: 512Gi}
    job:
      runId: "1"
      backoffLimit: 5
      onStaleWeights: KeepOutOfRouting # the job goes on, since the provider tells Miles of an engine that has restarted
      shutdownAfterFinish: true
      runtimeEnv:
        env_vars:
          PYTHONPATH: /provider:/root/miles:/root/Megatron-LM
          PYTHONUNBUFFERED: "1"
          CUDA_DEVICE_MAX_CONNECTIONS: "1"
          MILES_EXPERIMENTAL_ROLLOUT_REFACTOR: "1"
      entrypoint: >-
        python3 /root/miles/train.py
        --custom-inference-engine-provider-path miles_engines.Provider
        --workerpool-engines grpo-engines --workerpool-model policy --rollout-num-gpus 8 --rollout-num-gpus-per-engine 1
        --actor-num-nodes 1 --actor-num-gpus-per-node 8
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
