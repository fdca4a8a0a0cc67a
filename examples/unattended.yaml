# A keyed, cached, autoscaled model with safe releases, ready for adapters. First create its clients' keys:
#   kubectl create secret generic chat-keys --from-literal=alice=$(openssl rand -hex 24)
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: chat}
spec:
  endpoint: {keysSecret: chat-keys}
  models:
    - name: qwen
      path: hf://Qwen/Qwen3-8B
      runtime: vllm
      adapters: []   # such as [{name: support, path: hf://your-org/support-lora}], added later with no restart
      canary: {traffic: 10%}
      engines:
        - {name: main, gpus: 1, autoscale: {min: 0, max: 8}}
