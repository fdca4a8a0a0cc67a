# What `make demo` applies. The image and the model exist on the testbed's nodes; elsewhere, use your own.
apiVersion: workerpool.dev/v1alpha1
kind: WorkerPool
metadata: {name: quickstart}
spec:
  endpoint: {}
  models:
    - name: smol
      path: /models/smollm2-135m-instruct.gguf
      runtime: llamacpp
      image: localhost/workerpool-testbed:1
      args: [--ctx-size, "1024", --threads, "1"]
      router: {}   # Without this line, the endpoint chooses the engine itself.
      engines:
        - {name: engine, replicas: 3}
  ray:
    image: localhost/workerpool-testbed:1
    args: [--object-store-memory, "100000000"]
    workerGroups:
      - {name: workers, replicas: 1}
