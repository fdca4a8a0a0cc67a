# Two models at one address, http://chat.NAMESPACE.svc:8000 and https://llm.example.com, for clients with a key:
#   kubectl create secret generic chat-keys --from-literal=alice=sk-$(openssl rand -hex 24)
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata:
  name: chat
spec:
  endpoint:
    keysSecret: chat-keys
    host: llm.example.com
    tlsSecret: llm-example-com
  network: Pod
  models:
    - name: large
      path: Qwen/Qwen3-32B
      runtime: sglang
      image: lmsysorg/sglang:v1.0.1
      engines:
        - {name: engine, replicas: 2, gpus: 2}
    - name: small
      path: Qwen/Qwen3-0.6B
      runtime: sglang
      image: lmsysorg/sglang:v1.0.1
      engines:
        - {name: engine, gpus: 1}
