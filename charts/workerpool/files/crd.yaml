---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.workerpool.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: workerpool.dev
  names:
    kind: WorkerPool
    plural: workerpools
    singular: workerpool
    shortNames:
    - wp
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Workers
      type: string
      jsonPath: .status.workers
    - name: State
      type: string
      jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
    - name: Job
      type: string
      jsonPath: .status.job.state
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: URL
      type: string
      jsonPath: .status.endpoints[0].url
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Reconciling")].message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: Routers, engines, a Ray cluster and other workers, each with a block of ports on its node.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the pool runs.
            properties:
              env:
                description: Environment variables. They merge by name with inherited ones.
                items:
                  description: An environment variable, as on a container.
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    value:
                      description: Its value. Placeholders work here.
                      type: string
                    valueFrom:
                      description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`, `fieldRef`
                        and so on.'
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
              network:
                description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network and fixed
                  ports. Default: `Host`.'
                enum:
                - Host
                - Pod
                type: string
              gpuResource:
                description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                maxLength: 253
                minLength: 1
                type: string
              podTemplate:
                description: Merged over the generated pod as a strategic merge would, after inherited templates. Tolerations
                  append.
                properties:
                  metadata:
                    description: Labels and annotations for the pods.
                    properties:
                      labels:
                        description: More labels. Placeholders work in the values.
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        description: More annotations. Placeholders work in the values.
                        type: object
                        additionalProperties:
                          type: string
                    type: object
                  spec:
                    description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works anywhere
                      in it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              replicas:
                description: 'Multiplies every group with `scaling: Pool`, engines by default. This is what `kubectl scale`
                  and an HPA set. Default: `1`.'
                maximum: 2048
                minimum: 0
                type: integer
                default: 1
              suspend:
                description: Drains and removes all pods.
                type: boolean
              schedulingDeadlineSeconds:
                description: 'How long a pod may fit no node before the pool is `Stalled`. Until then `Reconciling` names
                  the pod. Default: `600`.'
                maximum: 86400
                minimum: 0
                type: integer
              models:
                description: Models to serve.
                items:
                  description: One model behind one Service.
                  properties:
                    env:
                      description: Environment variables. They merge by name with inherited ones.
                      items:
                        description: An environment variable, as on a container.
                        properties:
                          name:
                            description: The variable's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                          value:
                            description: Its value. Placeholders work here.
                            type: string
                          valueFrom:
                            description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                              `fieldRef` and so on.'
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        type: object
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                    network:
                      description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network and
                        fixed ports. Default: `Host`.'
                      enum:
                      - Host
                      - Pod
                      type: string
                    gpuResource:
                      description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                      maxLength: 253
                      minLength: 1
                      type: string
                    podTemplate:
                      description: Merged over the generated pod as a strategic merge would, after inherited templates. Tolerations
                        append.
                      properties:
                        metadata:
                          description: Labels and annotations for the pods.
                          properties:
                            labels:
                              description: More labels. Placeholders work in the values.
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              description: More annotations. Placeholders work in the values.
                              type: object
                              additionalProperties:
                                type: string
                          type: object
                        spec:
                          description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works anywhere
                            in it.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    image:
                      description: The container image. Engines and routers have pinned defaults.
                      maxLength: 512
                      pattern: ^\S+$
                      type: string
                    args:
                      description: More arguments, after the generated and the inherited ones. Placeholders work here.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    resources:
                      description: Compute resources. They merge by key with inherited ones.
                      properties:
                        requests:
                          description: What the scheduler sets aside.
                          type: object
                          additionalProperties:
                            pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        limits:
                          description: What the container may use. GPUs come from `gpus`.
                          type: object
                          additionalProperties:
                            pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                            x-kubernetes-int-or-string: true
                      type: object
                    name:
                      description: The model's name in this pool. Its Service is `<pool>-<name>`.
                      maxLength: 40
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    path:
                      description: 'The weights. `hf://org/name@revision` and `s3://bucket/prefix` are downloaded once, and
                        cached on each node. Anything else goes to the engine as it is: a path in the container or, for SGLang
                        and vLLM, a Hugging Face repository. In that, `$(VAR)` is expanded if the engines have that variable.'
                      maxLength: 1024
                      pattern: ^[^-\x00-\x1f][^\x00-\x1f]*$
                      type: string
                    weights:
                      description: Credentials and storage for `hf://` and `s3://`.
                      properties:
                        secret:
                          description: A Secret whose entries become variables of the download, such as `HF_TOKEN` or `AWS_ACCESS_KEY_ID`.
                            The engines do not get them.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        claim:
                          description: 'A PersistentVolumeClaim to keep the cache on. Default: a directory on each node.'
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        refreshId:
                          description: Changing it looks up again what a branch, a tag or a bucket holds, and rolls the engines
                            if that has changed.
                          maxLength: 63
                          type: string
                      type: object
                    runtime:
                      description: The engine to run. `llamacpp` needs no GPU.
                      enum:
                      - sglang
                      - vllm
                      - llamacpp
                      - trtllm
                      type: string
                    servedName:
                      description: 'The name that clients send as `model`. Default: `name`.'
                      maxLength: 1024
                      pattern: ^[^-\x00-\x1f][^\x00-\x1f]*$
                      type: string
                    aliases:
                      description: More names that clients may send. They restart nothing, and turn the endpoint on.
                      items:
                        maxLength: 1024
                        pattern: ^[^-\x00-\x1f][^\x00-\x1f]*$
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-list-type: atomic
                    kvTransfer:
                      description: 'How prefill engines hand their KV cache to decode engines. Default: `mooncake` for SGLang,
                        `nixl` for vLLM.'
                      enum:
                      - nixl
                      - mooncake
                      type: string
                    router:
                      description: The routers. Behind an endpoint a model has none, unless this is written, even as `{}`,
                        or it needs one. They inherit only `network` and a default `image` from the model.
                      properties:
                        env:
                          description: Environment variables. They merge by name with inherited ones.
                          items:
                            description: An environment variable, as on a container.
                            properties:
                              name:
                                description: The variable's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              value:
                                description: Its value. Placeholders work here.
                                type: string
                              valueFrom:
                                description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                                  `fieldRef` and so on.'
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys:
                          - name
                        network:
                          description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network
                            and fixed ports. Default: `Host`.'
                          enum:
                          - Host
                          - Pod
                          type: string
                        gpuResource:
                          description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                          maxLength: 253
                          minLength: 1
                          type: string
                        podTemplate:
                          description: Merged over the generated pod as a strategic merge would, after inherited templates.
                            Tolerations append.
                          properties:
                            metadata:
                              description: Labels and annotations for the pods.
                              properties:
                                labels:
                                  description: More labels. Placeholders work in the values.
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  description: More annotations. Placeholders work in the values.
                                  type: object
                                  additionalProperties:
                                    type: string
                              type: object
                            spec:
                              description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works
                                anywhere in it.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        image:
                          description: The container image. Engines and routers have pinned defaults.
                          maxLength: 512
                          pattern: ^\S+$
                          type: string
                        args:
                          description: More arguments, after the generated and the inherited ones. Placeholders work here.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        resources:
                          description: Compute resources. They merge by key with inherited ones.
                          properties:
                            requests:
                              description: What the scheduler sets aside.
                              type: object
                              additionalProperties:
                                pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                x-kubernetes-int-or-string: true
                            limits:
                              description: What the container may use. GPUs come from `gpus`.
                              type: object
                              additionalProperties:
                                pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                x-kubernetes-int-or-string: true
                          type: object
                        command:
                          description: The program to run. On a generated group it replaces the launcher and keeps the generated
                            flags.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        ports:
                          description: More ports, or a pin for a generated one, by name.
                          items:
                            description: A port, or a run of consecutive ports.
                            properties:
                              name:
                                description: The name in `$(ports.NAME)`. A single port is also a container port of this name.
                                maxLength: 15
                                pattern: ^[a-z](-?[a-z0-9])*$
                                type: string
                              count:
                                description: 'How many consecutive ports. Default: `1`.'
                                maximum: 4096
                                minimum: 1
                                type: integer
                              scope:
                                description: '`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole
                                  cell is told. `cell`: every member holds the same number, so members land on different nodes.
                                  Default: `worker`.'
                                enum:
                                - worker
                                - leader
                                - cell
                                type: string
                              port:
                                description: Pins the number instead of taking it from the block. A pinned port is never renumbered.
                                maximum: 65535
                                minimum: 1
                                type: integer
                              offsetByCell:
                                description: With `port`, cell n gets `port + n * count`.
                                type: boolean
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - rule: has(self.port) || !has(self.offsetByCell) || !self.offsetByCell
                              message: there is no pinned number to offset; set port too
                              fieldPath: .offsetByCell
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys:
                          - name
                        rollout:
                          description: How cells are replaced and removed.
                          properties:
                            type:
                              description: '`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their
                                pods. Default: `Rolling`.'
                              enum:
                              - Rolling
                              - OnDelete
                              type: string
                            maxSurge:
                              description: Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router
                                whose ports may move.
                              maximum: 2048
                              minimum: 0
                              type: integer
                            maxUnavailable:
                              description: Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge`
                                keeps a router's cells, and any group's only cell, until the replacement is ready. A node
                                drain may evict this many pods, and at least one.
                              maximum: 2048
                              minimum: 0
                              type: integer
                            drainSeconds:
                              description: 'The longest that an engine or router is given to finish its requests before it
                                is stopped. Default: `120`.'
                              maximum: 86400
                              minimum: 0
                              type: integer
                            minReadySeconds:
                              description: 'How long a new cell must have been ready before the rollout moves on. Default:
                                `2`.'
                              maximum: 86400
                              minimum: 0
                              type: integer
                          type: object
                        stableAddresses:
                          description: Keeps each worker's DNS name and ports when it is replaced.
                          type: boolean
                        scaling:
                          description: '`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines. `Fixed`
                            is the default elsewhere.'
                          enum:
                          - Pool
                          - Fixed
                          type: string
                        dependsOn:
                          description: Groups that must be ready before this one first starts.
                          items:
                            maxLength: 81
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        gang:
                          description: Has Kueue or Volcano admit each cell whole.
                          properties:
                            scheduler:
                              description: The system that admits cells. It must be installed.
                              enum:
                              - Kueue
                              - Volcano
                              type: string
                            queue:
                              description: 'Kueue''s LocalQueue, or Volcano''s Queue. Default: `default`.'
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - scheduler
                          type: object
                        topologyKey:
                          description: A node label, such as a rack's. All workers of a cell run on nodes with the same value
                            of it.
                          maxLength: 317
                          minLength: 1
                          type: string
                        replicas:
                          description: 'The number of cells. Default: `1`.'
                          maximum: 2048
                          minimum: 0
                          type: integer
                        kind:
                          description: The default depends on `runtime`, and docs/runtimes.md lists it. With `none` the Service
                            selects the engines.
                          enum:
                          - sglang
                          - vllm
                          - miles
                          - none
                          type: string
                        policy:
                          description: 'The router''s load-balancing policy, such as `round_robin`. Default: `cache_aware`
                            for `sglang`, and for `vllm` `power_of_two`, or `round_robin` with prefill and decode.'
                          maxLength: 63
                          pattern: ^[a-z][a-z0-9_]*$
                          type: string
                        registration:
                          description: '`External` leaves the registration of engines to someone else, such as a trainer.
                            Default: `Operator`.'
                          enum:
                          - Operator
                          - External
                          type: string
                      type: object
                    engines:
                      description: The groups of engines.
                      items:
                        description: A group of inference engines. One cell is one engine.
                        properties:
                          env:
                            description: Environment variables. They merge by name with inherited ones.
                            items:
                              description: An environment variable, as on a container.
                              properties:
                                name:
                                  description: The variable's name.
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                                value:
                                  description: Its value. Placeholders work here.
                                  type: string
                                valueFrom:
                                  description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                                    `fieldRef` and so on.'
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                              required:
                              - name
                              type: object
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys:
                            - name
                          network:
                            description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network
                              and fixed ports. Default: `Host`.'
                            enum:
                            - Host
                            - Pod
                            type: string
                          gpuResource:
                            description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                            maxLength: 253
                            minLength: 1
                            type: string
                          podTemplate:
                            description: Merged over the generated pod as a strategic merge would, after inherited templates.
                              Tolerations append.
                            properties:
                              metadata:
                                description: Labels and annotations for the pods.
                                properties:
                                  labels:
                                    description: More labels. Placeholders work in the values.
                                    type: object
                                    additionalProperties:
                                      type: string
                                  annotations:
                                    description: More annotations. Placeholders work in the values.
                                    type: object
                                    additionalProperties:
                                      type: string
                                type: object
                              spec:
                                description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works
                                  anywhere in it.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                          image:
                            description: The container image. Engines and routers have pinned defaults.
                            maxLength: 512
                            pattern: ^\S+$
                            type: string
                          args:
                            description: More arguments, after the generated and the inherited ones. Placeholders work here.
                            items:
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          resources:
                            description: Compute resources. They merge by key with inherited ones.
                            properties:
                              requests:
                                description: What the scheduler sets aside.
                                type: object
                                additionalProperties:
                                  pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                              limits:
                                description: What the container may use. GPUs come from `gpus`.
                                type: object
                                additionalProperties:
                                  pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                  x-kubernetes-int-or-string: true
                            type: object
                          command:
                            description: The program to run. On a generated group it replaces the launcher and keeps the generated
                              flags.
                            items:
                              type: string
                            maxItems: 256
                            type: array
                            x-kubernetes-list-type: atomic
                          ports:
                            description: More ports, or a pin for a generated one, by name.
                            items:
                              description: A port, or a run of consecutive ports.
                              properties:
                                name:
                                  description: The name in `$(ports.NAME)`. A single port is also a container port of this
                                    name.
                                  maxLength: 15
                                  pattern: ^[a-z](-?[a-z0-9])*$
                                  type: string
                                count:
                                  description: 'How many consecutive ports. Default: `1`.'
                                  maximum: 4096
                                  minimum: 1
                                  type: integer
                                scope:
                                  description: '`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole
                                    cell is told. `cell`: every member holds the same number, so members land on different
                                    nodes. Default: `worker`.'
                                  enum:
                                  - worker
                                  - leader
                                  - cell
                                  type: string
                                port:
                                  description: Pins the number instead of taking it from the block. A pinned port is never
                                    renumbered.
                                  maximum: 65535
                                  minimum: 1
                                  type: integer
                                offsetByCell:
                                  description: With `port`, cell n gets `port + n * count`.
                                  type: boolean
                              required:
                              - name
                              type: object
                              x-kubernetes-validations:
                              - rule: has(self.port) || !has(self.offsetByCell) || !self.offsetByCell
                                message: there is no pinned number to offset; set port too
                                fieldPath: .offsetByCell
                            maxItems: 64
                            type: array
                            x-kubernetes-list-type: map
                            x-kubernetes-list-map-keys:
                            - name
                          rollout:
                            description: How cells are replaced and removed.
                            properties:
                              type:
                                description: '`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their
                                  pods. Default: `Rolling`.'
                                enum:
                                - Rolling
                                - OnDelete
                                type: string
                              maxSurge:
                                description: Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router
                                  whose ports may move.
                                maximum: 2048
                                minimum: 0
                                type: integer
                              maxUnavailable:
                                description: Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge`
                                  keeps a router's cells, and any group's only cell, until the replacement is ready. A node
                                  drain may evict this many pods, and at least one.
                                maximum: 2048
                                minimum: 0
                                type: integer
                              drainSeconds:
                                description: 'The longest that an engine or router is given to finish its requests before
                                  it is stopped. Default: `120`.'
                                maximum: 86400
                                minimum: 0
                                type: integer
                              minReadySeconds:
                                description: 'How long a new cell must have been ready before the rollout moves on. Default:
                                  `2`.'
                                maximum: 86400
                                minimum: 0
                                type: integer
                            type: object
                          stableAddresses:
                            description: Keeps each worker's DNS name and ports when it is replaced.
                            type: boolean
                          scaling:
                            description: '`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines.
                              `Fixed` is the default elsewhere.'
                            enum:
                            - Pool
                            - Fixed
                            type: string
                          dependsOn:
                            description: Groups that must be ready before this one first starts.
                            items:
                              maxLength: 81
                              type: string
                            maxItems: 32
                            type: array
                            x-kubernetes-list-type: atomic
                          gang:
                            description: Has Kueue or Volcano admit each cell whole.
                            properties:
                              scheduler:
                                description: The system that admits cells. It must be installed.
                                enum:
                                - Kueue
                                - Volcano
                                type: string
                              queue:
                                description: 'Kueue''s LocalQueue, or Volcano''s Queue. Default: `default`.'
                                maxLength: 63
                                minLength: 1
                                type: string
                            required:
                            - scheduler
                            type: object
                          topologyKey:
                            description: A node label, such as a rack's. All workers of a cell run on nodes with the same
                              value of it.
                            maxLength: 317
                            minLength: 1
                            type: string
                          replicas:
                            description: 'The number of cells. Default: `1`.'
                            maximum: 2048
                            minimum: 0
                            type: integer
                          name:
                            description: The group is called `<model>-<name>`.
                            maxLength: 40
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                          role:
                            description: '`regular` serves whole requests. `prefill` and `decode` split them, and need each
                              other. Default: `regular`.'
                            enum:
                            - regular
                            - prefill
                            - decode
                            type: string
                          gpus:
                            description: GPUs for each worker. Tensor parallelism is `gpus * nodes` unless `args` set the
                              parallelism.
                            maximum: 1024
                            minimum: 0
                            type: integer
                          nodes:
                            description: 'The pods that one engine spans. Default: `1`.'
                            maximum: 256
                            minimum: 1
                            type: integer
                          autoscale:
                            description: Sizes the group from its demand, beginning at `replicas`. It turns the endpoint on.
                            properties:
                              min:
                                description: 'The fewest cells. With 0 the model sleeps when it is idle, and a request to
                                  the endpoint wakes it. Default: `1`.'
                                maximum: 2048
                                minimum: 0
                                type: integer
                              max:
                                description: The most cells.
                                maximum: 2048
                                minimum: 1
                                type: integer
                              target:
                                description: 'The requests that one cell can run at once. Default: learned from what a cell
                                  runs while it has a queue.'
                                maximum: 100000
                                minimum: 1
                                type: integer
                              coldStartSeconds:
                                description: 'How long a new cell takes to serve. Default: measured.'
                                maximum: 86400
                                minimum: 0
                                type: integer
                              idleSeconds:
                                description: 'How long the last cell stays after the last request. Default: derived from the
                                  cold start.'
                                maximum: 86400
                                minimum: 0
                                type: integer
                            required:
                            - max
                            type: object
                            x-kubernetes-validations:
                            - rule: '!has(self.min) || self.min <= self.max'
                              message: is more than max; lower it
                              fieldPath: .min
                        required:
                        - name
                        type: object
                      maxItems: 16
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                    sessionServer:
                      description: Runs Miles' session server as the group `<model>-session`. It inherits what the router
                        does. It does not work behind sglang-router 0.3.2, so it makes `miles` the default of `router.kind`.
                      properties:
                        env:
                          description: Environment variables. They merge by name with inherited ones.
                          items:
                            description: An environment variable, as on a container.
                            properties:
                              name:
                                description: The variable's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              value:
                                description: Its value. Placeholders work here.
                                type: string
                              valueFrom:
                                description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                                  `fieldRef` and so on.'
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys:
                          - name
                        network:
                          description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network
                            and fixed ports. Default: `Host`.'
                          enum:
                          - Host
                          - Pod
                          type: string
                        gpuResource:
                          description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                          maxLength: 253
                          minLength: 1
                          type: string
                        podTemplate:
                          description: Merged over the generated pod as a strategic merge would, after inherited templates.
                            Tolerations append.
                          properties:
                            metadata:
                              description: Labels and annotations for the pods.
                              properties:
                                labels:
                                  description: More labels. Placeholders work in the values.
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  description: More annotations. Placeholders work in the values.
                                  type: object
                                  additionalProperties:
                                    type: string
                              type: object
                            spec:
                              description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works
                                anywhere in it.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        image:
                          description: The container image. Engines and routers have pinned defaults.
                          maxLength: 512
                          pattern: ^\S+$
                          type: string
                        args:
                          description: More arguments, after the generated and the inherited ones. Placeholders work here.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        resources:
                          description: Compute resources. They merge by key with inherited ones.
                          properties:
                            requests:
                              description: What the scheduler sets aside.
                              type: object
                              additionalProperties:
                                pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                x-kubernetes-int-or-string: true
                            limits:
                              description: What the container may use. GPUs come from `gpus`.
                              type: object
                              additionalProperties:
                                pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                x-kubernetes-int-or-string: true
                          type: object
                        command:
                          description: The program to run. On a generated group it replaces the launcher and keeps the generated
                            flags.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        ports:
                          description: More ports, or a pin for a generated one, by name.
                          items:
                            description: A port, or a run of consecutive ports.
                            properties:
                              name:
                                description: The name in `$(ports.NAME)`. A single port is also a container port of this name.
                                maxLength: 15
                                pattern: ^[a-z](-?[a-z0-9])*$
                                type: string
                              count:
                                description: 'How many consecutive ports. Default: `1`.'
                                maximum: 4096
                                minimum: 1
                                type: integer
                              scope:
                                description: '`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole
                                  cell is told. `cell`: every member holds the same number, so members land on different nodes.
                                  Default: `worker`.'
                                enum:
                                - worker
                                - leader
                                - cell
                                type: string
                              port:
                                description: Pins the number instead of taking it from the block. A pinned port is never renumbered.
                                maximum: 65535
                                minimum: 1
                                type: integer
                              offsetByCell:
                                description: With `port`, cell n gets `port + n * count`.
                                type: boolean
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - rule: has(self.port) || !has(self.offsetByCell) || !self.offsetByCell
                              message: there is no pinned number to offset; set port too
                              fieldPath: .offsetByCell
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys:
                          - name
                        rollout:
                          description: How cells are replaced and removed.
                          properties:
                            type:
                              description: '`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their
                                pods. Default: `Rolling`.'
                              enum:
                              - Rolling
                              - OnDelete
                              type: string
                            maxSurge:
                              description: Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router
                                whose ports may move.
                              maximum: 2048
                              minimum: 0
                              type: integer
                            maxUnavailable:
                              description: Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge`
                                keeps a router's cells, and any group's only cell, until the replacement is ready. A node
                                drain may evict this many pods, and at least one.
                              maximum: 2048
                              minimum: 0
                              type: integer
                            drainSeconds:
                              description: 'The longest that an engine or router is given to finish its requests before it
                                is stopped. Default: `120`.'
                              maximum: 86400
                              minimum: 0
                              type: integer
                            minReadySeconds:
                              description: 'How long a new cell must have been ready before the rollout moves on. Default:
                                `2`.'
                              maximum: 86400
                              minimum: 0
                              type: integer
                          type: object
                        stableAddresses:
                          description: Keeps each worker's DNS name and ports when it is replaced.
                          type: boolean
                        scaling:
                          description: '`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines. `Fixed`
                            is the default elsewhere.'
                          enum:
                          - Pool
                          - Fixed
                          type: string
                        dependsOn:
                          description: Groups that must be ready before this one first starts.
                          items:
                            maxLength: 81
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        gang:
                          description: Has Kueue or Volcano admit each cell whole.
                          properties:
                            scheduler:
                              description: The system that admits cells. It must be installed.
                              enum:
                              - Kueue
                              - Volcano
                              type: string
                            queue:
                              description: 'Kueue''s LocalQueue, or Volcano''s Queue. Default: `default`.'
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - scheduler
                          type: object
                        topologyKey:
                          description: A node label, such as a rack's. All workers of a cell run on nodes with the same value
                            of it.
                          maxLength: 317
                          minLength: 1
                          type: string
                        replicas:
                          description: 'The number of cells. Default: `1`.'
                          maximum: 2048
                          minimum: 0
                          type: integer
                        config:
                          description: More keys for its `--config-json`. The operator sets the address and the backend.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    adapters:
                      description: LoRA adapters, which are loaded and unloaded without a restart. The field itself, even
                        as `[]`, starts the engines with LoRA on and turns the endpoint on.
                      items:
                        description: A LoRA adapter.
                        properties:
                          name:
                            description: The name that clients send as `model`.
                            maxLength: 100
                            pattern: ^[A-Za-z0-9][-A-Za-z0-9._/]*$
                            type: string
                          path:
                            description: '`hf://org/name`, `s3://bucket/prefix`, or a directory in the engines'' container.'
                            maxLength: 1024
                            pattern: ^(/|hf://|s3://)[^\x00-\x1f]*$
                            type: string
                        required:
                        - name
                        - path
                        type: object
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: atomic
                    maxAdapterRank:
                      description: 'The highest rank that an adapter may have. Changing it restarts the engines. Default:
                        `64`.'
                      maximum: 512
                      minimum: 1
                      type: integer
                    canary:
                      description: Tries each new revision of the engines on a share of the requests first. It turns the endpoint
                        on.
                      properties:
                        traffic:
                          description: 'The share of the endpoint''s requests that the new revision gets, up to `50%`. Default:
                            `10%`.'
                          maxLength: 7
                          pattern: ^[0-9]{1,3}(\.[0-9]{1,2})?%$
                          type: string
                        durationSeconds:
                          description: 'How long the new revision is compared with the old one before it is promoted. Default:
                            `300`.'
                          maximum: 86400
                          minimum: 10
                          type: integer
                        errorTolerance:
                          description: 'The share of requests that may fail beyond the share that fails on the old revision.
                            Default: `1%`.'
                          maxLength: 7
                          pattern: ^[0-9]{1,3}(\.[0-9]{1,2})?%$
                          type: string
                        latencyTolerance:
                          description: 'How much longer than the old revision it may take to the first token, and between
                            tokens. Default: `25%`.'
                          maxLength: 7
                          pattern: ^[0-9]{1,3}(\.[0-9]{1,2})?%$
                          type: string
                        startDeadlineSeconds:
                          description: 'How long the new revision may take to serve, downloads included, before it is rolled
                            back. Default: `1800`.'
                          maximum: 86400
                          minimum: 10
                          type: integer
                      type: object
                    hangSeconds:
                      description: 'How long an engine may have work and make no progress before it is checked for a hang.
                        0 turns that off. Default: `60`.'
                      maximum: 86400
                      minimum: 0
                      type: integer
                    frozen:
                      description: Says that the pool's Ray job never changes this model's weights, as for a judge or a reference.
                        Otherwise each attempt starts on fresh engines, and one that restarts counts as having lost the job's
                        weights.
                      type: boolean
                  required:
                  - name
                  - path
                  - runtime
                  - engines
                  type: object
                  x-kubernetes-validations:
                  - rule: '!self.engines.exists(e, has(e.role) && e.role != ''regular'') || self.engines.exists(e, has(e.role)
                      && e.role == ''prefill'') && self.engines.exists(e, has(e.role) && e.role == ''decode'') && self.engines.all(e,
                      has(e.role) && e.role != ''regular'')'
                    message: prefill and decode need each other and do not mix with regular; give it both or neither
                    fieldPath: .engines
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''miles'', ''none'']) || !self.engines.exists(e,
                      has(e.role) && e.role != ''regular'')'
                    message: the Miles router has no prefill/decode mode, nor can a bare Service pair them; use sglang or
                      vllm
                    fieldPath: .router.kind
                  - rule: '!has(self.router) || !has(self.router.policy) || self.router.policy != ''power_of_two'' || (has(self.router.kind)
                      ? self.router.kind : self.runtime == ''vllm'' ? ''vllm'' : self.runtime == ''trtllm'' ? ''none'' : ''sglang'')
                      != ''sglang'''
                    message: with power_of_two this router cannot start until it has two engines; use cache_aware or round_robin
                    fieldPath: .router.policy
                  - rule: '!has(self.router) || !has(self.router.policy) || self.router.policy != ''power_of_two'' || (has(self.router.kind)
                      ? self.router.kind : self.runtime == ''vllm'' ? ''vllm'' : self.runtime == ''trtllm'' ? ''none'' : ''sglang'')
                      != ''vllm'' || !self.engines.exists(e, has(e.role) && e.role != ''regular'')'
                    message: with power_of_two this router cannot start until it has two engines; use cache_aware or round_robin
                    fieldPath: .router.policy
                  - rule: '!(self.runtime in [''sglang'', ''vllm'', ''llamacpp'', ''trtllm'']) || (!has(self.args) || !self.args.exists(a,
                      a == ''--port'' || a.startsWith(''--port=''))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == ''--port'' || a.startsWith(''--port='')))'
                    message: 'in args here or under engines, --port is set by the operator; to fix the number use ports: [{name:
                      http, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--nccl-port' || a.startsWith('--nccl-port=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--nccl-port' || a.startsWith('--nccl-port=')))
                    message: 'in args here or under engines, --nccl-port is set by the operator; to fix the number use ports:
                      [{name: nccl, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--dist-init-addr' ||
                      a.startsWith('--dist-init-addr='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--dist-init-addr'
                      || a.startsWith('--dist-init-addr=')))
                    message: 'in args here or under engines, --dist-init-addr is set by the operator; to fix the number use
                      ports: [{name: dist, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--nccl-init-addr' ||
                      a.startsWith('--nccl-init-addr='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--nccl-init-addr'
                      || a.startsWith('--nccl-init-addr=')))
                    message: 'in args here or under engines, --nccl-init-addr is set by the operator; to fix the number use
                      ports: [{name: dist, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--disaggregation-bootstrap-port'
                      || a.startsWith('--disaggregation-bootstrap-port='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--disaggregation-bootstrap-port' || a.startsWith('--disaggregation-bootstrap-port=')))
                    message: 'in args here or under engines, --disaggregation-bootstrap-port is set by the operator; to fix
                      the number use ports: [{name: bootstrap, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--engine-info-bootstrap-port'
                      || a.startsWith('--engine-info-bootstrap-port='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--engine-info-bootstrap-port' || a.startsWith('--engine-info-bootstrap-port=')))
                    message: 'in args here or under engines, --engine-info-bootstrap-port is set by the operator; to fix the
                      number use ports: [{name: engine-info, port: 8000}]'
                  - rule: '!(self.runtime in [''sglang'', ''vllm'', ''llamacpp'', ''trtllm'']) || (!has(self.args) || !self.args.exists(a,
                      a == ''--host'' || a.startsWith(''--host=''))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == ''--host'' || a.startsWith(''--host='')))'
                    message: in args here or under engines, --host is set by the operator; remove it
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--model-path' || a.startsWith('--model-path=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--model-path' || a.startsWith('--model-path=')))
                    message: in args here or under engines, --model-path is set by the operator; use the model's path
                  - rule: '!(self.runtime in [''sglang'', ''vllm'', ''llamacpp'']) || (!has(self.args) || !self.args.exists(a,
                      a == ''--model'' || a.startsWith(''--model=''))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == ''--model'' || a.startsWith(''--model='')))'
                    message: in args here or under engines, --model is set by the operator; use the model's path
                  - rule: '!(self.runtime in [''sglang'', ''vllm'', ''trtllm'']) || (!has(self.args) || !self.args.exists(a,
                      a == ''--served-model-name'' || a.startsWith(''--served-model-name=''))) && self.engines.all(e, !has(e.args)
                      || !e.args.exists(a, a == ''--served-model-name'' || a.startsWith(''--served-model-name='')))'
                    message: in args here or under engines, --served-model-name is set by the operator; use servedName
                  - rule: '!(self.runtime in [''sglang'', ''vllm'']) || (!has(self.args) || !self.args.exists(a, a == ''--nnodes''
                      || a.startsWith(''--nnodes=''))) && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == ''--nnodes''
                      || a.startsWith(''--nnodes='')))'
                    message: in args here or under engines, --nnodes is set by the operator; use nodes
                  - rule: '!(self.runtime in [''sglang'', ''vllm'']) || (!has(self.args) || !self.args.exists(a, a == ''--node-rank''
                      || a.startsWith(''--node-rank=''))) && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == ''--node-rank''
                      || a.startsWith(''--node-rank='')))'
                    message: in args here or under engines, --node-rank is set by the operator; use nodes
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--disaggregation-mode'
                      || a.startsWith('--disaggregation-mode='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--disaggregation-mode' || a.startsWith('--disaggregation-mode=')))
                    message: in args here or under engines, --disaggregation-mode is set by the operator; use role
                  - rule: self.runtime != 'sglang' || (!has(self.args) || !self.args.exists(a, a == '--disaggregation-transfer-backend'
                      || a.startsWith('--disaggregation-transfer-backend='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--disaggregation-transfer-backend' || a.startsWith('--disaggregation-transfer-backend=')))
                    message: in args here or under engines, --disaggregation-transfer-backend is set by the operator; use
                      kvTransfer
                  - rule: self.runtime != 'sglang' || (!has(self.env) || !self.env.exists(v, v.name == 'SGLANG_PORT')) &&
                      self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'SGLANG_PORT'))
                    message: 'in env here or under engines, SGLANG_PORT is set by the operator; to fix the number use ports:
                      [{name: http, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.env) || !self.env.exists(v, v.name == 'SGLANG_TCP_STORE_PORT'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'SGLANG_TCP_STORE_PORT'))
                    message: 'in env here or under engines, SGLANG_TCP_STORE_PORT is set by the operator; to fix the number
                      use ports: [{name: store, port: 8000}]'
                  - rule: self.runtime != 'sglang' || (!has(self.env) || !self.env.exists(v, v.name == 'SGLANG_HOST_IP'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'SGLANG_HOST_IP'))
                    message: in env here or under engines, SGLANG_HOST_IP is set by the operator; remove it
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--master-port' || a.startsWith('--master-port=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--master-port' || a.startsWith('--master-port=')))
                    message: 'in args here or under engines, --master-port is set by the operator; to fix the number use ports:
                      [{name: master, port: 8000}]'
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-rpc-port'
                      || a.startsWith('--data-parallel-rpc-port='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--data-parallel-rpc-port' || a.startsWith('--data-parallel-rpc-port=')))
                    message: 'in args here or under engines, --data-parallel-rpc-port is set by the operator; to fix the number
                      use ports: [{name: dp-rpc, port: 8000}]'
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dpp' || a.startsWith('-dpp=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dpp' || a.startsWith('-dpp=')))
                    message: 'in args here or under engines, -dpp is set by the operator; to fix the number use ports: [{name:
                      dp-rpc, port: 8000}]'
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--uds' || a.startsWith('--uds=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--uds' || a.startsWith('--uds=')))
                    message: in args here or under engines, --uds is set by the operator; remove it
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-n' || a.startsWith('-n=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-n' || a.startsWith('-n=')))
                    message: in args here or under engines, -n is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-r' || a.startsWith('-r=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-r' || a.startsWith('-r=')))
                    message: in args here or under engines, -r is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--headless' || a.startsWith('--headless=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--headless' || a.startsWith('--headless=')))
                    message: in args here or under engines, --headless is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--master-addr' || a.startsWith('--master-addr=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--master-addr' || a.startsWith('--master-addr=')))
                    message: in args here or under engines, --master-addr is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-address'
                      || a.startsWith('--data-parallel-address='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--data-parallel-address' || a.startsWith('--data-parallel-address=')))
                    message: in args here or under engines, --data-parallel-address is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dpa' || a.startsWith('-dpa=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dpa' || a.startsWith('-dpa=')))
                    message: in args here or under engines, -dpa is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-rank' ||
                      a.startsWith('--data-parallel-rank='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a, a ==
                      '--data-parallel-rank' || a.startsWith('--data-parallel-rank=')))
                    message: in args here or under engines, --data-parallel-rank is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dpn' || a.startsWith('-dpn=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dpn' || a.startsWith('-dpn=')))
                    message: in args here or under engines, -dpn is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-start-rank'
                      || a.startsWith('--data-parallel-start-rank='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--data-parallel-start-rank' || a.startsWith('--data-parallel-start-rank=')))
                    message: in args here or under engines, --data-parallel-start-rank is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dpr' || a.startsWith('-dpr=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dpr' || a.startsWith('-dpr=')))
                    message: in args here or under engines, -dpr is set by the operator; use nodes
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-external-lb'
                      || a.startsWith('--data-parallel-external-lb='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--data-parallel-external-lb' || a.startsWith('--data-parallel-external-lb=')))
                    message: in args here or under engines, --data-parallel-external-lb is set by the operator; only a cell's
                      leader serves, so use replicas
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dpe' || a.startsWith('-dpe=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dpe' || a.startsWith('-dpe=')))
                    message: in args here or under engines, -dpe is set by the operator; only a cell's leader serves, so use
                      replicas
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-hybrid-lb'
                      || a.startsWith('--data-parallel-hybrid-lb='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a,
                      a == '--data-parallel-hybrid-lb' || a.startsWith('--data-parallel-hybrid-lb=')))
                    message: in args here or under engines, --data-parallel-hybrid-lb is set by the operator; only a cell's
                      leader serves, so use replicas
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dph' || a.startsWith('-dph=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dph' || a.startsWith('-dph=')))
                    message: in args here or under engines, -dph is set by the operator; only a cell's leader serves, so use
                      replicas
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '--data-parallel-multi-port-external-lb'
                      || a.startsWith('--data-parallel-multi-port-external-lb='))) && self.engines.all(e, !has(e.args) ||
                      !e.args.exists(a, a == '--data-parallel-multi-port-external-lb' || a.startsWith('--data-parallel-multi-port-external-lb=')))
                    message: in args here or under engines, --data-parallel-multi-port-external-lb is set by the operator;
                      only a cell's leader serves, so use replicas
                  - rule: self.runtime != 'vllm' || (!has(self.args) || !self.args.exists(a, a == '-dpm' || a.startsWith('-dpm=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-dpm' || a.startsWith('-dpm=')))
                    message: in args here or under engines, -dpm is set by the operator; only a cell's leader serves, so use
                      replicas
                  - rule: self.runtime != 'vllm' || (!has(self.env) || !self.env.exists(v, v.name == 'VLLM_PORT')) && self.engines.all(e,
                      !has(e.env) || !e.env.exists(v, v.name == 'VLLM_PORT'))
                    message: 'in env here or under engines, VLLM_PORT is set by the operator; it is not the HTTP port; to
                      fix the number use ports: [{name: http, port: 8000}]'
                  - rule: self.runtime != 'vllm' || (!has(self.env) || !self.env.exists(v, v.name == 'VLLM_NIXL_SIDE_CHANNEL_PORT'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'VLLM_NIXL_SIDE_CHANNEL_PORT'))
                    message: 'in env here or under engines, VLLM_NIXL_SIDE_CHANNEL_PORT is set by the operator; to fix the
                      number use ports: [{name: nixl, port: 8000}]'
                  - rule: self.runtime != 'vllm' || (!has(self.env) || !self.env.exists(v, v.name == 'VLLM_MOONCAKE_BOOTSTRAP_PORT'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'VLLM_MOONCAKE_BOOTSTRAP_PORT'))
                    message: 'in env here or under engines, VLLM_MOONCAKE_BOOTSTRAP_PORT is set by the operator; to fix the
                      number use ports: [{name: bootstrap, port: 8000}]'
                  - rule: self.runtime != 'vllm' || (!has(self.env) || !self.env.exists(v, v.name == 'VLLM_HOST_IP')) && self.engines.all(e,
                      !has(e.env) || !e.env.exists(v, v.name == 'VLLM_HOST_IP'))
                    message: in env here or under engines, VLLM_HOST_IP is set by the operator; remove it
                  - rule: self.runtime != 'vllm' || (!has(self.env) || !self.env.exists(v, v.name == 'VLLM_NIXL_SIDE_CHANNEL_HOST'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'VLLM_NIXL_SIDE_CHANNEL_HOST'))
                    message: in env here or under engines, VLLM_NIXL_SIDE_CHANNEL_HOST is set by the operator; remove it
                  - rule: self.runtime != 'llamacpp' || (!has(self.args) || !self.args.exists(a, a == '-m' || a.startsWith('-m=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-m' || a.startsWith('-m=')))
                    message: in args here or under engines, -m is set by the operator; use the model's path
                  - rule: self.runtime != 'llamacpp' || (!has(self.args) || !self.args.exists(a, a == '--alias' || a.startsWith('--alias=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '--alias' || a.startsWith('--alias=')))
                    message: in args here or under engines, --alias is set by the operator; use servedName
                  - rule: self.runtime != 'llamacpp' || (!has(self.args) || !self.args.exists(a, a == '-a' || a.startsWith('-a=')))
                      && self.engines.all(e, !has(e.args) || !e.args.exists(a, a == '-a' || a.startsWith('-a=')))
                    message: in args here or under engines, -a is set by the operator; use servedName
                  - rule: self.runtime != 'llamacpp' || (!has(self.env) || !self.env.exists(v, v.name == 'LLAMA_ARG_PORT'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'LLAMA_ARG_PORT'))
                    message: 'in env here or under engines, LLAMA_ARG_PORT is set by the operator; to fix the number use ports:
                      [{name: http, port: 8000}]'
                  - rule: self.runtime != 'llamacpp' || (!has(self.env) || !self.env.exists(v, v.name == 'LLAMA_ARG_HOST'))
                      && self.engines.all(e, !has(e.env) || !e.env.exists(v, v.name == 'LLAMA_ARG_HOST'))
                    message: in env here or under engines, LLAMA_ARG_HOST is set by the operator; remove it
                  - rule: self.runtime != 'trtllm' || (!has(self.args) || !self.args.exists(a, a == '--served_model_name'
                      || a.startsWith('--served_model_name='))) && self.engines.all(e, !has(e.args) || !e.args.exists(a, a
                      == '--served_model_name' || a.startsWith('--served_model_name=')))
                    message: in args here or under engines, --served_model_name is set by the operator; use servedName
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'', ''miles'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--port'' || a.startsWith(''--port=''))'
                    message: '--port is set by the operator; to fix the number use ports: [{name: http, port: 8000}]'
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--prometheus-port'' || a.startsWith(''--prometheus-port=''))'
                    message: '--prometheus-port is set by the operator; to fix the number use ports: [{name: metrics, port:
                      8000}]'
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--host'' || a.startsWith(''--host=''))'
                    message: --host is set by the operator; remove it
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--policy'' || a.startsWith(''--policy=''))'
                    message: --policy is set by the operator; use router.policy
                    fieldPath: .router.args
                  - rule: '!has(self.router) || (has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') != ''sglang'' || !has(self.router.args) || !self.router.args.exists(a,
                      a == ''--pd-disaggregation'' || a.startsWith(''--pd-disaggregation=''))'
                    message: --pd-disaggregation is set by the operator; give the engines the roles prefill and decode
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--worker-urls'' || a.startsWith(''--worker-urls=''))'
                    message: --worker-urls is set by the operator; engines are registered for you
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--prefill'' || a.startsWith(''--prefill=''))'
                    message: --prefill is set by the operator; engines are registered for you
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--decode'' || a.startsWith(''--decode=''))'
                    message: --decode is set by the operator; engines are registered for you
                    fieldPath: .router.args
                  - rule: '!has(self.router) || !((has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') in [''sglang'', ''vllm'']) || !has(self.router.args)
                      || !self.router.args.exists(a, a == ''--service-discovery'' || a.startsWith(''--service-discovery=''))'
                    message: --service-discovery is set by the operator; engines are registered for you
                    fieldPath: .router.args
                  - rule: '!has(self.router) || (has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') != ''sglang'' || !has(self.router.args) || !self.router.args.exists(a,
                      a == ''--control-plane-api-keys'' || a.startsWith(''--control-plane-api-keys=''))'
                    message: --control-plane-api-keys is set by the operator; the key is in the Secret <pool>-<model>-router-key
                    fieldPath: .router.args
                  - rule: '!has(self.router) || (has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') != ''vllm'' || !has(self.router.args) || !self.router.args.exists(a,
                      a == ''--vllm-pd-disaggregation'' || a.startsWith(''--vllm-pd-disaggregation=''))'
                    message: --vllm-pd-disaggregation is set by the operator; give the engines the roles prefill and decode
                    fieldPath: .router.args
                  - rule: '!has(self.router) || (has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') != ''vllm'' || !has(self.router.args) || !self.router.args.exists(a,
                      a == ''--kv-connector'' || a.startsWith(''--kv-connector=''))'
                    message: --kv-connector is set by the operator; use kvTransfer
                    fieldPath: .router.args
                  - rule: '!has(self.router) || (has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') != ''vllm'' || !has(self.router.args) || !self.router.args.exists(a,
                      a == ''--vllm-discovery-address'' || a.startsWith(''--vllm-discovery-address=''))'
                    message: --vllm-discovery-address is set by the operator; engines are registered for you
                    fieldPath: .router.args
                  - rule: '!has(self.router) || (has(self.router.kind) ? self.router.kind : self.runtime == ''vllm'' ? ''vllm''
                      : self.runtime == ''trtllm'' ? ''none'' : ''sglang'') != ''miles'' || !has(self.router.args) || !self.router.args.exists(a,
                      a == ''--config-json'' || a.startsWith(''--config-json=''))'
                    message: '--config-json is set by the operator; it holds the address; to fix the number use ports: [{name:
                      http, port: 8000}]'
                    fieldPath: .router.args
                maxItems: 16
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
              endpoint:
                description: 'One OpenAI-compatible address for all the models, with client keys. `endpoint: {}` turns it
                  on.'
                properties:
                  keysSecret:
                    description: A Secret in which each entry is a client's name and its keys, one a line. While it is missing
                      or empty, no new replica becomes ready. Without this field, no key is asked for.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  clients:
                    description: Priorities and limits. A client that is not listed is `Normal`, with no limit.
                    items:
                      description: What one client may use.
                      properties:
                        name:
                          description: Its entry in `keysSecret`.
                          maxLength: 253
                          pattern: ^[-._a-zA-Z0-9]+$
                          type: string
                        priority:
                          description: 'Who goes first while the engines are full. Default: `Normal`.'
                          enum:
                          - High
                          - Normal
                          - Low
                          type: string
                        models:
                          description: 'The models, aliases and adapters that it may use. A model includes its aliases. Default:
                            all.'
                          items:
                            maxLength: 1024
                            pattern: ^[^-\x00-\x1f][^\x00-\x1f]*$
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                          x-kubernetes-list-type: atomic
                        tokensPerMinute:
                          description: Its limit of prompt and completion tokens.
                          maximum: 1000000000000
                          minimum: 1
                          type: integer
                        maxRequests:
                          description: Its limit of requests at once.
                          maximum: 1000000
                          minimum: 1
                          type: integer
                      required:
                      - name
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                  corsOrigins:
                    description: The web pages that may call it, such as `https://chat.example.com`, or `*` for all.
                    items:
                      maxLength: 300
                      pattern: ^(\*|[a-z][-+.a-z0-9]*://[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(:[1-9][0-9]{0,4})?)$
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  logFormat:
                    description: 'The format of each request''s log line. Default: `Text`.'
                    enum:
                    - Text
                    - JSON
                    type: string
                  engineKeysSecret:
                    description: 'For engines or routers that ask for an API key of their own: a Secret in which each entry
                      is a model''s `name` and the key to send to it.'
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  mediaHosts:
                    description: The hosts from which the endpoint fetches a request's images, video and audio, such as `cdn.example.com`,
                      `*.example.com` or `minio.storage.svc:9000`. Any other media must come as `data:` URLs.
                    items:
                      maxLength: 261
                      pattern: ^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*(:[1-9][0-9]{0,4})?$
                      type: string
                    maxItems: 64
                    type: array
                    x-kubernetes-list-type: atomic
                  replicas:
                    description: 'The number of pods. Default: `2`.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  holdSeconds:
                    description: 'How long a request may wait for its model to have a ready engine, before it gets 503. Default:
                      `300`.'
                    maximum: 1800
                    minimum: 0
                    type: integer
                  serviceName:
                    description: 'The name of its Service. Default: the pool''s.'
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  host:
                    description: A DNS name to serve outside the cluster, through an Ingress or, with `gateway`, an HTTPRoute.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  allowAnonymous:
                    description: Allows `host` without `keysSecret`, for when something else in front checks who is calling.
                    type: boolean
                  ingressClassName:
                    description: 'The class of the Ingress. Default: the cluster''s default class.'
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  tlsSecret:
                    description: The Secret with the Ingress's certificate.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  gateway:
                    description: The Gateway to attach an HTTPRoute to, in place of an Ingress.
                    properties:
                      name:
                        description: The Gateway's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      namespace:
                        description: 'Its namespace. Default: the pool''s.'
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      sectionName:
                        description: 'One of its listeners. Default: all that allow the route.'
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  annotations:
                    description: Annotations for the Ingress or the HTTPRoute. They override the generated ones.
                    type: object
                    additionalProperties:
                      type: string
                  podTemplate:
                    description: Merged over the generated pod, whose container is called `endpoint`. Placeholders do not
                      work here, and the pool's `env` and `podTemplate` do not apply.
                    properties:
                      metadata:
                        description: Labels and annotations for the pods.
                        properties:
                          labels:
                            description: More labels. Placeholders work in the values.
                            type: object
                            additionalProperties:
                              type: string
                          annotations:
                            description: More annotations. Placeholders work in the values.
                            type: object
                            additionalProperties:
                              type: string
                        type: object
                      spec:
                        description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works anywhere
                          in it.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                type: object
                x-kubernetes-validations:
                - rule: '!has(self.host) || has(self.keysSecret) || has(self.allowAnonymous) && self.allowAnonymous'
                  message: 'anyone who can reach it could use the models; set keysSecret, or allowAnonymous: true'
                  fieldPath: .host
                - rule: '!has(self.clients) || size(self.clients) == 0 || has(self.keysSecret)'
                  message: clients are told apart by their keys; set keysSecret
                  fieldPath: .clients
                - rule: '!has(self.ingressClassName) || has(self.host)'
                  message: has no effect without host; set host, or remove it
                  fieldPath: .ingressClassName
                - rule: '!has(self.tlsSecret) || has(self.host)'
                  message: has no effect without host; set host, or remove it
                  fieldPath: .tlsSecret
                - rule: '!has(self.gateway) || has(self.host)'
                  message: has no effect without host; set host, or remove it
                  fieldPath: .gateway
                - rule: '!has(self.annotations) || has(self.host)'
                  message: has no effect without host; set host, or remove it
                  fieldPath: .annotations
                - rule: '!has(self.ingressClassName) || !has(self.gateway)'
                  message: is for an Ingress, and gateway makes an HTTPRoute; remove one of them
                  fieldPath: .ingressClassName
                - rule: '!has(self.tlsSecret) || !has(self.gateway)'
                  message: is for an Ingress, and gateway makes an HTTPRoute; remove one of them
                  fieldPath: .tlsSecret
              access:
                description: Who may call the engines, routers and session servers directly, besides the pool's own pods.
                properties:
                  from:
                    description: Addresses and CIDRs that may use every route with no key, such as those of a trainer outside
                      the pool.
                    items:
                      maxLength: 43
                      pattern: ^[0-9a-fA-F.:]+(/[0-9]{1,3})?$
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  open:
                    description: Lets anyone use every route, and leaves the guard out of new pods. It is for a cluster that
                      is closed in another way.
                    type: boolean
                type: object
              ray:
                description: A Ray cluster.
                properties:
                  env:
                    description: Environment variables. They merge by name with inherited ones.
                    items:
                      description: An environment variable, as on a container.
                      properties:
                        name:
                          description: The variable's name.
                          maxLength: 253
                          minLength: 1
                          type: string
                        value:
                          description: Its value. Placeholders work here.
                          type: string
                        valueFrom:
                          description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                            `fieldRef` and so on.'
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      type: object
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                  network:
                    description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network and
                      fixed ports. Default: `Host`.'
                    enum:
                    - Host
                    - Pod
                    type: string
                  gpuResource:
                    description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                    maxLength: 253
                    minLength: 1
                    type: string
                  podTemplate:
                    description: Merged over the generated pod as a strategic merge would, after inherited templates. Tolerations
                      append.
                    properties:
                      metadata:
                        description: Labels and annotations for the pods.
                        properties:
                          labels:
                            description: More labels. Placeholders work in the values.
                            type: object
                            additionalProperties:
                              type: string
                          annotations:
                            description: More annotations. Placeholders work in the values.
                            type: object
                            additionalProperties:
                              type: string
                        type: object
                      spec:
                        description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works anywhere
                          in it.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                  image:
                    description: The container image. Engines and routers have pinned defaults.
                    maxLength: 512
                    pattern: ^\S+$
                    type: string
                  args:
                    description: More arguments, after the generated and the inherited ones. Placeholders work here.
                    items:
                      type: string
                    maxItems: 256
                    type: array
                    x-kubernetes-list-type: atomic
                  resources:
                    description: Compute resources. They merge by key with inherited ones.
                    properties:
                      requests:
                        description: What the scheduler sets aside.
                        type: object
                        additionalProperties:
                          pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                          x-kubernetes-int-or-string: true
                      limits:
                        description: What the container may use. GPUs come from `gpus`.
                        type: object
                        additionalProperties:
                          pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                          x-kubernetes-int-or-string: true
                    type: object
                  head:
                    description: The head, which is the group `ray-head`.
                    properties:
                      env:
                        description: Environment variables. They merge by name with inherited ones.
                        items:
                          description: An environment variable, as on a container.
                          properties:
                            name:
                              description: The variable's name.
                              maxLength: 253
                              minLength: 1
                              type: string
                            value:
                              description: Its value. Placeholders work here.
                              type: string
                            valueFrom:
                              description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                                `fieldRef` and so on.'
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          required:
                          - name
                          type: object
                        maxItems: 256
                        type: array
                        x-kubernetes-list-type: map
                        x-kubernetes-list-map-keys:
                        - name
                      network:
                        description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network
                          and fixed ports. Default: `Host`.'
                        enum:
                        - Host
                        - Pod
                        type: string
                      gpuResource:
                        description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                        maxLength: 253
                        minLength: 1
                        type: string
                      podTemplate:
                        description: Merged over the generated pod as a strategic merge would, after inherited templates.
                          Tolerations append.
                        properties:
                          metadata:
                            description: Labels and annotations for the pods.
                            properties:
                              labels:
                                description: More labels. Placeholders work in the values.
                                type: object
                                additionalProperties:
                                  type: string
                              annotations:
                                description: More annotations. Placeholders work in the values.
                                type: object
                                additionalProperties:
                                  type: string
                            type: object
                          spec:
                            description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works
                              anywhere in it.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      image:
                        description: The container image. Engines and routers have pinned defaults.
                        maxLength: 512
                        pattern: ^\S+$
                        type: string
                      args:
                        description: More arguments, after the generated and the inherited ones. Placeholders work here.
                        items:
                          type: string
                        maxItems: 256
                        type: array
                        x-kubernetes-list-type: atomic
                      resources:
                        description: Compute resources. They merge by key with inherited ones.
                        properties:
                          requests:
                            description: What the scheduler sets aside.
                            type: object
                            additionalProperties:
                              pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                              x-kubernetes-int-or-string: true
                          limits:
                            description: What the container may use. GPUs come from `gpus`.
                            type: object
                            additionalProperties:
                              pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                              x-kubernetes-int-or-string: true
                        type: object
                      command:
                        description: The program to run. On a generated group it replaces the launcher and keeps the generated
                          flags.
                        items:
                          type: string
                        maxItems: 256
                        type: array
                        x-kubernetes-list-type: atomic
                      ports:
                        description: More ports, or a pin for a generated one, by name.
                        items:
                          description: A port, or a run of consecutive ports.
                          properties:
                            name:
                              description: The name in `$(ports.NAME)`. A single port is also a container port of this name.
                              maxLength: 15
                              pattern: ^[a-z](-?[a-z0-9])*$
                              type: string
                            count:
                              description: 'How many consecutive ports. Default: `1`.'
                              maximum: 4096
                              minimum: 1
                              type: integer
                            scope:
                              description: '`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole
                                cell is told. `cell`: every member holds the same number, so members land on different nodes.
                                Default: `worker`.'
                              enum:
                              - worker
                              - leader
                              - cell
                              type: string
                            port:
                              description: Pins the number instead of taking it from the block. A pinned port is never renumbered.
                              maximum: 65535
                              minimum: 1
                              type: integer
                            offsetByCell:
                              description: With `port`, cell n gets `port + n * count`.
                              type: boolean
                          required:
                          - name
                          type: object
                          x-kubernetes-validations:
                          - rule: has(self.port) || !has(self.offsetByCell) || !self.offsetByCell
                            message: there is no pinned number to offset; set port too
                            fieldPath: .offsetByCell
                        maxItems: 64
                        type: array
                        x-kubernetes-list-type: map
                        x-kubernetes-list-map-keys:
                        - name
                      rollout:
                        description: How cells are replaced and removed.
                        properties:
                          type:
                            description: '`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their
                              pods. Default: `Rolling`.'
                            enum:
                            - Rolling
                            - OnDelete
                            type: string
                          maxSurge:
                            description: Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router
                              whose ports may move.
                            maximum: 2048
                            minimum: 0
                            type: integer
                          maxUnavailable:
                            description: Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge`
                              keeps a router's cells, and any group's only cell, until the replacement is ready. A node drain
                              may evict this many pods, and at least one.
                            maximum: 2048
                            minimum: 0
                            type: integer
                          drainSeconds:
                            description: 'The longest that an engine or router is given to finish its requests before it is
                              stopped. Default: `120`.'
                            maximum: 86400
                            minimum: 0
                            type: integer
                          minReadySeconds:
                            description: 'How long a new cell must have been ready before the rollout moves on. Default: `2`.'
                            maximum: 86400
                            minimum: 0
                            type: integer
                        type: object
                      stableAddresses:
                        description: Keeps each worker's DNS name and ports when it is replaced.
                        type: boolean
                      scaling:
                        description: '`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines. `Fixed`
                          is the default elsewhere.'
                        enum:
                        - Pool
                        - Fixed
                        type: string
                      dependsOn:
                        description: Groups that must be ready before this one first starts.
                        items:
                          maxLength: 81
                          type: string
                        maxItems: 32
                        type: array
                        x-kubernetes-list-type: atomic
                      gang:
                        description: Has Kueue or Volcano admit each cell whole.
                        properties:
                          scheduler:
                            description: The system that admits cells. It must be installed.
                            enum:
                            - Kueue
                            - Volcano
                            type: string
                          queue:
                            description: 'Kueue''s LocalQueue, or Volcano''s Queue. Default: `default`.'
                            maxLength: 63
                            minLength: 1
                            type: string
                        required:
                        - scheduler
                        type: object
                      topologyKey:
                        description: A node label, such as a rack's. All workers of a cell run on nodes with the same value
                          of it.
                        maxLength: 317
                        minLength: 1
                        type: string
                      gpus:
                        description: GPUs for each Ray node.
                        maximum: 1024
                        minimum: 0
                        type: integer
                      workerPorts:
                        description: 'The size of Ray''s worker port range: one port for each actor or task process. Default:
                          32, plus 2 for each CPU and 8 for each GPU. Ray''s CPU count is the pod''s; without one it is 4
                          for each GPU, and at least 1.'
                        maximum: 4096
                        minimum: 8
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--port'' || a.startsWith(''--port=''))'
                      message: '--port is set by the operator; to fix the number use ports: [{name: gcs, port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-port'' || a.startsWith(''--dashboard-port=''))'
                      message: '--dashboard-port is set by the operator; to fix the number use ports: [{name: dashboard, port:
                        8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--ray-client-server-port'' || a.startsWith(''--ray-client-server-port=''))'
                      message: '--ray-client-server-port is set by the operator; to fix the number use ports: [{name: client,
                        port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--node-manager-port'' || a.startsWith(''--node-manager-port=''))'
                      message: '--node-manager-port is set by the operator; to fix the number use ports: [{name: node-manager,
                        port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--object-manager-port'' || a.startsWith(''--object-manager-port=''))'
                      message: '--object-manager-port is set by the operator; to fix the number use ports: [{name: object-manager,
                        port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--runtime-env-agent-port'' || a.startsWith(''--runtime-env-agent-port=''))'
                      message: '--runtime-env-agent-port is set by the operator; to fix the number use ports: [{name: runtime-env,
                        port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-agent-grpc-port'' || a.startsWith(''--dashboard-agent-grpc-port=''))'
                      message: '--dashboard-agent-grpc-port is set by the operator; to fix the number use ports: [{name: agent-grpc,
                        port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-agent-listen-port'' || a.startsWith(''--dashboard-agent-listen-port=''))'
                      message: '--dashboard-agent-listen-port is set by the operator; to fix the number use ports: [{name:
                        agent-http, port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--metrics-export-port'' || a.startsWith(''--metrics-export-port=''))'
                      message: '--metrics-export-port is set by the operator; to fix the number use ports: [{name: metrics,
                        port: 8000}]'
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--min-worker-port'' || a.startsWith(''--min-worker-port=''))'
                      message: --min-worker-port is set by the operator; use workerPorts
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--max-worker-port'' || a.startsWith(''--max-worker-port=''))'
                      message: --max-worker-port is set by the operator; use workerPorts
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--worker-port-list'' || a.startsWith(''--worker-port-list=''))'
                      message: --worker-port-list is set by the operator; use workerPorts
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--head'' || a.startsWith(''--head=''))'
                      message: --head is set by the operator; remove it
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--address'' || a.startsWith(''--address=''))'
                      message: --address is set by the operator; remove it
                      fieldPath: .args
                    - rule: '!has(self.args) || !self.args.exists(a, a == ''--node-ip-address'' || a.startsWith(''--node-ip-address=''))'
                      message: --node-ip-address is set by the operator; remove it
                      fieldPath: .args
                    - rule: '!has(self.env) || !self.env.exists(v, v.name == ''AUTOSCALER_METRIC_PORT'')'
                      message: 'AUTOSCALER_METRIC_PORT is set by the operator; to fix the number use ports: [{name: scaler-metrics,
                        port: 8000}]'
                      fieldPath: .env
                    - rule: '!has(self.env) || !self.env.exists(v, v.name == ''DASHBOARD_METRIC_PORT'')'
                      message: 'DASHBOARD_METRIC_PORT is set by the operator; to fix the number use ports: [{name: dash-metrics,
                        port: 8000}]'
                      fieldPath: .env
                    - rule: '!has(self.env) || !self.env.exists(v, v.name == ''RAY_AUTH_TOKEN'')'
                      message: RAY_AUTH_TOKEN is set by the operator; use ray.auth.secret
                      fieldPath: .env
                    - rule: '!has(self.env) || !self.env.exists(v, v.name == ''RAY_AUTH_MODE'')'
                      message: RAY_AUTH_MODE is set by the operator; use ray.auth.enabled
                      fieldPath: .env
                  workerGroups:
                    description: The other Ray nodes.
                    items:
                      description: Identical Ray nodes.
                      properties:
                        env:
                          description: Environment variables. They merge by name with inherited ones.
                          items:
                            description: An environment variable, as on a container.
                            properties:
                              name:
                                description: The variable's name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              value:
                                description: Its value. Placeholders work here.
                                type: string
                              valueFrom:
                                description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                                  `fieldRef` and so on.'
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys:
                          - name
                        network:
                          description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network
                            and fixed ports. Default: `Host`.'
                          enum:
                          - Host
                          - Pod
                          type: string
                        gpuResource:
                          description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                          maxLength: 253
                          minLength: 1
                          type: string
                        podTemplate:
                          description: Merged over the generated pod as a strategic merge would, after inherited templates.
                            Tolerations append.
                          properties:
                            metadata:
                              description: Labels and annotations for the pods.
                              properties:
                                labels:
                                  description: More labels. Placeholders work in the values.
                                  type: object
                                  additionalProperties:
                                    type: string
                                annotations:
                                  description: More annotations. Placeholders work in the values.
                                  type: object
                                  additionalProperties:
                                    type: string
                              type: object
                            spec:
                              description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works
                                anywhere in it.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                          type: object
                        image:
                          description: The container image. Engines and routers have pinned defaults.
                          maxLength: 512
                          pattern: ^\S+$
                          type: string
                        args:
                          description: More arguments, after the generated and the inherited ones. Placeholders work here.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        resources:
                          description: Compute resources. They merge by key with inherited ones.
                          properties:
                            requests:
                              description: What the scheduler sets aside.
                              type: object
                              additionalProperties:
                                pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                x-kubernetes-int-or-string: true
                            limits:
                              description: What the container may use. GPUs come from `gpus`.
                              type: object
                              additionalProperties:
                                pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                                x-kubernetes-int-or-string: true
                          type: object
                        command:
                          description: The program to run. On a generated group it replaces the launcher and keeps the generated
                            flags.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                          x-kubernetes-list-type: atomic
                        ports:
                          description: More ports, or a pin for a generated one, by name.
                          items:
                            description: A port, or a run of consecutive ports.
                            properties:
                              name:
                                description: The name in `$(ports.NAME)`. A single port is also a container port of this name.
                                maxLength: 15
                                pattern: ^[a-z](-?[a-z0-9])*$
                                type: string
                              count:
                                description: 'How many consecutive ports. Default: `1`.'
                                maximum: 4096
                                minimum: 1
                                type: integer
                              scope:
                                description: '`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole
                                  cell is told. `cell`: every member holds the same number, so members land on different nodes.
                                  Default: `worker`.'
                                enum:
                                - worker
                                - leader
                                - cell
                                type: string
                              port:
                                description: Pins the number instead of taking it from the block. A pinned port is never renumbered.
                                maximum: 65535
                                minimum: 1
                                type: integer
                              offsetByCell:
                                description: With `port`, cell n gets `port + n * count`.
                                type: boolean
                            required:
                            - name
                            type: object
                            x-kubernetes-validations:
                            - rule: has(self.port) || !has(self.offsetByCell) || !self.offsetByCell
                              message: there is no pinned number to offset; set port too
                              fieldPath: .offsetByCell
                          maxItems: 64
                          type: array
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys:
                          - name
                        rollout:
                          description: How cells are replaced and removed.
                          properties:
                            type:
                              description: '`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their
                                pods. Default: `Rolling`.'
                              enum:
                              - Rolling
                              - OnDelete
                              type: string
                            maxSurge:
                              description: Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router
                                whose ports may move.
                              maximum: 2048
                              minimum: 0
                              type: integer
                            maxUnavailable:
                              description: Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge`
                                keeps a router's cells, and any group's only cell, until the replacement is ready. A node
                                drain may evict this many pods, and at least one.
                              maximum: 2048
                              minimum: 0
                              type: integer
                            drainSeconds:
                              description: 'The longest that an engine or router is given to finish its requests before it
                                is stopped. Default: `120`.'
                              maximum: 86400
                              minimum: 0
                              type: integer
                            minReadySeconds:
                              description: 'How long a new cell must have been ready before the rollout moves on. Default:
                                `2`.'
                              maximum: 86400
                              minimum: 0
                              type: integer
                          type: object
                        stableAddresses:
                          description: Keeps each worker's DNS name and ports when it is replaced.
                          type: boolean
                        scaling:
                          description: '`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines. `Fixed`
                            is the default elsewhere.'
                          enum:
                          - Pool
                          - Fixed
                          type: string
                        dependsOn:
                          description: Groups that must be ready before this one first starts.
                          items:
                            maxLength: 81
                            type: string
                          maxItems: 32
                          type: array
                          x-kubernetes-list-type: atomic
                        gang:
                          description: Has Kueue or Volcano admit each cell whole.
                          properties:
                            scheduler:
                              description: The system that admits cells. It must be installed.
                              enum:
                              - Kueue
                              - Volcano
                              type: string
                            queue:
                              description: 'Kueue''s LocalQueue, or Volcano''s Queue. Default: `default`.'
                              maxLength: 63
                              minLength: 1
                              type: string
                          required:
                          - scheduler
                          type: object
                        topologyKey:
                          description: A node label, such as a rack's. All workers of a cell run on nodes with the same value
                            of it.
                          maxLength: 317
                          minLength: 1
                          type: string
                        replicas:
                          description: 'The number of cells. Default: `1`.'
                          maximum: 2048
                          minimum: 0
                          type: integer
                        gpus:
                          description: GPUs for each Ray node.
                          maximum: 1024
                          minimum: 0
                          type: integer
                        workerPorts:
                          description: 'The size of Ray''s worker port range: one port for each actor or task process. Default:
                            32, plus 2 for each CPU and 8 for each GPU. Ray''s CPU count is the pod''s; without one it is
                            4 for each GPU, and at least 1.'
                          maximum: 4096
                          minimum: 8
                          type: integer
                        name:
                          description: The group is called `ray-<name>`.
                          maxLength: 40
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--port'' || a.startsWith(''--port=''))'
                        message: '--port is set by the operator; to fix the number use ports: [{name: gcs, port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-port'' || a.startsWith(''--dashboard-port=''))'
                        message: '--dashboard-port is set by the operator; to fix the number use ports: [{name: dashboard,
                          port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--ray-client-server-port'' || a.startsWith(''--ray-client-server-port=''))'
                        message: '--ray-client-server-port is set by the operator; to fix the number use ports: [{name: client,
                          port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--node-manager-port'' || a.startsWith(''--node-manager-port=''))'
                        message: '--node-manager-port is set by the operator; to fix the number use ports: [{name: node-manager,
                          port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--object-manager-port'' || a.startsWith(''--object-manager-port=''))'
                        message: '--object-manager-port is set by the operator; to fix the number use ports: [{name: object-manager,
                          port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--runtime-env-agent-port'' || a.startsWith(''--runtime-env-agent-port=''))'
                        message: '--runtime-env-agent-port is set by the operator; to fix the number use ports: [{name: runtime-env,
                          port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-agent-grpc-port'' || a.startsWith(''--dashboard-agent-grpc-port=''))'
                        message: '--dashboard-agent-grpc-port is set by the operator; to fix the number use ports: [{name:
                          agent-grpc, port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-agent-listen-port'' || a.startsWith(''--dashboard-agent-listen-port=''))'
                        message: '--dashboard-agent-listen-port is set by the operator; to fix the number use ports: [{name:
                          agent-http, port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--metrics-export-port'' || a.startsWith(''--metrics-export-port=''))'
                        message: '--metrics-export-port is set by the operator; to fix the number use ports: [{name: metrics,
                          port: 8000}]'
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--min-worker-port'' || a.startsWith(''--min-worker-port=''))'
                        message: --min-worker-port is set by the operator; use workerPorts
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--max-worker-port'' || a.startsWith(''--max-worker-port=''))'
                        message: --max-worker-port is set by the operator; use workerPorts
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--worker-port-list'' || a.startsWith(''--worker-port-list=''))'
                        message: --worker-port-list is set by the operator; use workerPorts
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--head'' || a.startsWith(''--head=''))'
                        message: --head is set by the operator; remove it
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--address'' || a.startsWith(''--address=''))'
                        message: --address is set by the operator; remove it
                        fieldPath: .args
                      - rule: '!has(self.args) || !self.args.exists(a, a == ''--node-ip-address'' || a.startsWith(''--node-ip-address=''))'
                        message: --node-ip-address is set by the operator; remove it
                        fieldPath: .args
                      - rule: '!has(self.env) || !self.env.exists(v, v.name == ''AUTOSCALER_METRIC_PORT'')'
                        message: 'AUTOSCALER_METRIC_PORT is set by the operator; to fix the number use ports: [{name: scaler-metrics,
                          port: 8000}]'
                        fieldPath: .env
                      - rule: '!has(self.env) || !self.env.exists(v, v.name == ''DASHBOARD_METRIC_PORT'')'
                        message: 'DASHBOARD_METRIC_PORT is set by the operator; to fix the number use ports: [{name: dash-metrics,
                          port: 8000}]'
                        fieldPath: .env
                      - rule: '!has(self.env) || !self.env.exists(v, v.name == ''RAY_AUTH_TOKEN'')'
                        message: RAY_AUTH_TOKEN is set by the operator; use ray.auth.secret
                        fieldPath: .env
                      - rule: '!has(self.env) || !self.env.exists(v, v.name == ''RAY_AUTH_MODE'')'
                        message: RAY_AUTH_MODE is set by the operator; use ray.auth.enabled
                        fieldPath: .env
                    maxItems: 32
                    type: array
                    x-kubernetes-list-type: map
                    x-kubernetes-list-map-keys:
                    - name
                  auth:
                    description: Token authentication, which is on by default.
                    properties:
                      enabled:
                        description: 'Without it, anyone who reaches the head''s node can run code there. With it, a Ray before
                          2.52 does not start. Default: `true`.'
                        type: boolean
                      secret:
                        description: 'Your own token. Default: one generated into the Secret `<pool>-ray-token`, under the
                          key `token`.'
                        properties:
                          name:
                            description: The Secret's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                          key:
                            description: 'The key in it. Default: `token`.'
                            maxLength: 253
                            pattern: ^[-._a-zA-Z0-9]+$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  job:
                    description: A job to run on the cluster.
                    properties:
                      entrypoint:
                        description: A shell command, run on the head. The values of placeholders are quoted.
                        maxLength: 65536
                        minLength: 1
                        type: string
                      runtimeEnv:
                        description: Ray's runtime environment. Code comes from the image, a volume or a remote URI. Placeholders
                          work in the values of `env_vars`.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      runId:
                        description: Changing it, and nothing else, runs the job again.
                        maxLength: 63
                        type: string
                      backoffLimit:
                        description: How many failed attempts are tried again.
                        maximum: 100
                        minimum: 0
                        type: integer
                      disruptionLimit:
                        description: 'How many attempts are tried again, without counting as failures, because a pod was evicted,
                          preempted or deleted, or its node was lost. Any further one counts against `backoffLimit`. Default:
                          `10`.'
                        maximum: 1000
                        minimum: 0
                        type: integer
                      activeDeadlineSeconds:
                        description: The job is stopped, and fails for good, this long after its first attempt began. The
                          time between attempts counts. Suspending the pool starts it anew.
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      onStaleWeights:
                        description: 'What happens when an engine ends and so loses the weights that the job gave it. `KeepOutOfRouting`
                          gives its successor no requests until it has the weight version of the other engines. `FailAttempt`
                          stops the job, which `backoffLimit` then runs again. Default: the first if the job''s requests pass
                          through a router that the operator fills, and otherwise the second. Until the job has set a weight
                          version, a loss always stops it.'
                        enum:
                        - KeepOutOfRouting
                        - FailAttempt
                        type: string
                      shutdownAfterFinish:
                        description: Removes all of the pool's pods once the job has succeeded or failed for good. The status
                          stays, with the end of the job's log.
                        type: boolean
                    required:
                    - entrypoint
                    type: object
                type: object
                x-kubernetes-validations:
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--port'' || a.startsWith(''--port=''))'
                  message: '--port is set by the operator; to fix the number use ports: [{name: gcs, port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-port'' || a.startsWith(''--dashboard-port=''))'
                  message: '--dashboard-port is set by the operator; to fix the number use ports: [{name: dashboard, port:
                    8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--ray-client-server-port'' || a.startsWith(''--ray-client-server-port=''))'
                  message: '--ray-client-server-port is set by the operator; to fix the number use ports: [{name: client,
                    port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--node-manager-port'' || a.startsWith(''--node-manager-port=''))'
                  message: '--node-manager-port is set by the operator; to fix the number use ports: [{name: node-manager,
                    port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--object-manager-port'' || a.startsWith(''--object-manager-port=''))'
                  message: '--object-manager-port is set by the operator; to fix the number use ports: [{name: object-manager,
                    port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--runtime-env-agent-port'' || a.startsWith(''--runtime-env-agent-port=''))'
                  message: '--runtime-env-agent-port is set by the operator; to fix the number use ports: [{name: runtime-env,
                    port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-agent-grpc-port'' || a.startsWith(''--dashboard-agent-grpc-port=''))'
                  message: '--dashboard-agent-grpc-port is set by the operator; to fix the number use ports: [{name: agent-grpc,
                    port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--dashboard-agent-listen-port'' || a.startsWith(''--dashboard-agent-listen-port=''))'
                  message: '--dashboard-agent-listen-port is set by the operator; to fix the number use ports: [{name: agent-http,
                    port: 8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--metrics-export-port'' || a.startsWith(''--metrics-export-port=''))'
                  message: '--metrics-export-port is set by the operator; to fix the number use ports: [{name: metrics, port:
                    8000}]'
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--min-worker-port'' || a.startsWith(''--min-worker-port=''))'
                  message: --min-worker-port is set by the operator; use workerPorts
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--max-worker-port'' || a.startsWith(''--max-worker-port=''))'
                  message: --max-worker-port is set by the operator; use workerPorts
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--worker-port-list'' || a.startsWith(''--worker-port-list=''))'
                  message: --worker-port-list is set by the operator; use workerPorts
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--head'' || a.startsWith(''--head=''))'
                  message: --head is set by the operator; remove it
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--address'' || a.startsWith(''--address=''))'
                  message: --address is set by the operator; remove it
                  fieldPath: .args
                - rule: '!has(self.args) || !self.args.exists(a, a == ''--node-ip-address'' || a.startsWith(''--node-ip-address=''))'
                  message: --node-ip-address is set by the operator; remove it
                  fieldPath: .args
                - rule: '!has(self.env) || !self.env.exists(v, v.name == ''AUTOSCALER_METRIC_PORT'')'
                  message: 'AUTOSCALER_METRIC_PORT is set by the operator; to fix the number use ports: [{name: scaler-metrics,
                    port: 8000}]'
                  fieldPath: .env
                - rule: '!has(self.env) || !self.env.exists(v, v.name == ''DASHBOARD_METRIC_PORT'')'
                  message: 'DASHBOARD_METRIC_PORT is set by the operator; to fix the number use ports: [{name: dash-metrics,
                    port: 8000}]'
                  fieldPath: .env
                - rule: '!has(self.env) || !self.env.exists(v, v.name == ''RAY_AUTH_TOKEN'')'
                  message: RAY_AUTH_TOKEN is set by the operator; use ray.auth.secret
                  fieldPath: .env
                - rule: '!has(self.env) || !self.env.exists(v, v.name == ''RAY_AUTH_MODE'')'
                  message: RAY_AUTH_MODE is set by the operator; use ray.auth.enabled
                  fieldPath: .env
              workers:
                description: Groups that run any other program.
                items:
                  description: A group that runs any program.
                  properties:
                    env:
                      description: Environment variables. They merge by name with inherited ones.
                      items:
                        description: An environment variable, as on a container.
                        properties:
                          name:
                            description: The variable's name.
                            maxLength: 253
                            minLength: 1
                            type: string
                          value:
                            description: Its value. Placeholders work here.
                            type: string
                          valueFrom:
                            description: 'Where its value comes from, as on a container: `secretKeyRef`, `configMapKeyRef`,
                              `fieldRef` and so on.'
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        type: object
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                    network:
                      description: '`Host` runs on the node''s network with a block of ports. `Pod` uses the pod network and
                        fixed ports. Default: `Host`.'
                      enum:
                      - Host
                      - Pod
                      type: string
                    gpuResource:
                      description: 'The extended resource that `gpus` counts. Default: `nvidia.com/gpu`.'
                      maxLength: 253
                      minLength: 1
                      type: string
                    podTemplate:
                      description: Merged over the generated pod as a strategic merge would, after inherited templates. Tolerations
                        append.
                      properties:
                        metadata:
                          description: Labels and annotations for the pods.
                          properties:
                            labels:
                              description: More labels. Placeholders work in the values.
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              description: More annotations. Placeholders work in the values.
                              type: object
                              additionalProperties:
                                type: string
                          type: object
                        spec:
                          description: A partial pod spec. The main container is called `worker`. `$(ports.NAME)` works anywhere
                            in it.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    image:
                      description: The container image. Engines and routers have pinned defaults.
                      maxLength: 512
                      pattern: ^\S+$
                      type: string
                    args:
                      description: More arguments, after the generated and the inherited ones. Placeholders work here.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    resources:
                      description: Compute resources. They merge by key with inherited ones.
                      properties:
                        requests:
                          description: What the scheduler sets aside.
                          type: object
                          additionalProperties:
                            pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                            x-kubernetes-int-or-string: true
                        limits:
                          description: What the container may use. GPUs come from `gpus`.
                          type: object
                          additionalProperties:
                            pattern: ^((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?)([KMGTPE]i|[numkMGTPE])?$
                            x-kubernetes-int-or-string: true
                      type: object
                    command:
                      description: The program to run. On a generated group it replaces the launcher and keeps the generated
                        flags.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-list-type: atomic
                    ports:
                      description: More ports, or a pin for a generated one, by name.
                      items:
                        description: A port, or a run of consecutive ports.
                        properties:
                          name:
                            description: The name in `$(ports.NAME)`. A single port is also a container port of this name.
                            maxLength: 15
                            pattern: ^[a-z](-?[a-z0-9])*$
                            type: string
                          count:
                            description: 'How many consecutive ports. Default: `1`.'
                            maximum: 4096
                            minimum: 1
                            type: integer
                          scope:
                            description: '`worker`: each worker holds its own. `leader`: worker 0 holds it and the whole cell
                              is told. `cell`: every member holds the same number, so members land on different nodes. Default:
                              `worker`.'
                            enum:
                            - worker
                            - leader
                            - cell
                            type: string
                          port:
                            description: Pins the number instead of taking it from the block. A pinned port is never renumbered.
                            maximum: 65535
                            minimum: 1
                            type: integer
                          offsetByCell:
                            description: With `port`, cell n gets `port + n * count`.
                            type: boolean
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - rule: has(self.port) || !has(self.offsetByCell) || !self.offsetByCell
                          message: there is no pinned number to offset; set port too
                          fieldPath: .offsetByCell
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: map
                      x-kubernetes-list-map-keys:
                      - name
                    rollout:
                      description: How cells are replaced and removed.
                      properties:
                        type:
                          description: '`Rolling` replaces cells after an edit. `OnDelete` waits until you delete their pods.
                            Default: `Rolling`.'
                          enum:
                          - Rolling
                          - OnDelete
                          type: string
                        maxSurge:
                          description: Cells that may run beyond `replicas` during a rollout. Default 0; 1 for a router whose
                            ports may move.
                          maximum: 2048
                          minimum: 0
                          type: integer
                        maxUnavailable:
                          description: Cells that may be missing during a rollout. Default 1, but a rollout with `maxSurge`
                            keeps a router's cells, and any group's only cell, until the replacement is ready. A node drain
                            may evict this many pods, and at least one.
                          maximum: 2048
                          minimum: 0
                          type: integer
                        drainSeconds:
                          description: 'The longest that an engine or router is given to finish its requests before it is
                            stopped. Default: `120`.'
                          maximum: 86400
                          minimum: 0
                          type: integer
                        minReadySeconds:
                          description: 'How long a new cell must have been ready before the rollout moves on. Default: `2`.'
                          maximum: 86400
                          minimum: 0
                          type: integer
                      type: object
                    stableAddresses:
                      description: Keeps each worker's DNS name and ports when it is replaced.
                      type: boolean
                    scaling:
                      description: '`Pool` multiplies `replicas` by `spec.replicas` and is the default for engines. `Fixed`
                        is the default elsewhere.'
                      enum:
                      - Pool
                      - Fixed
                      type: string
                    dependsOn:
                      description: Groups that must be ready before this one first starts.
                      items:
                        maxLength: 81
                        type: string
                      maxItems: 32
                      type: array
                      x-kubernetes-list-type: atomic
                    gang:
                      description: Has Kueue or Volcano admit each cell whole.
                      properties:
                        scheduler:
                          description: The system that admits cells. It must be installed.
                          enum:
                          - Kueue
                          - Volcano
                          type: string
                        queue:
                          description: 'Kueue''s LocalQueue, or Volcano''s Queue. Default: `default`.'
                          maxLength: 63
                          minLength: 1
                          type: string
                      required:
                      - scheduler
                      type: object
                    topologyKey:
                      description: A node label, such as a rack's. All workers of a cell run on nodes with the same value
                        of it.
                      maxLength: 317
                      minLength: 1
                      type: string
                    replicas:
                      description: 'The number of cells. Default: `1`.'
                      maximum: 2048
                      minimum: 0
                      type: integer
                    name:
                      description: The group's name.
                      maxLength: 40
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    gpus:
                      description: GPUs for each worker.
                      maximum: 1024
                      minimum: 0
                      type: integer
                    workersPerCell:
                      description: 'Workers that start, fail and are replaced together. Default: `1`.'
                      maximum: 256
                      minimum: 1
                      type: integer
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
            type: object
          status:
            description: What the operator last saw.
            properties:
              observedGeneration:
                description: The generation of the spec that this describes.
                type: integer
              conditions:
                description: '`Ready`, `Reconciling` and `Stalled`, as kstatus reads them.'
                items:
                  description: One aspect of the pool's state.
                  properties:
                    type:
                      description: '`Ready`, `Reconciling`, `Stalled` or, in a pool that autoscales, `Scaling`.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: 'Why, for a person. For `Stalled`: the pod, the cause and what to change.'
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-type: map
                maxItems: 32
                x-kubernetes-list-map-keys:
                - type
              replicas:
                description: The pool's present size, in the unit of `spec.replicas`.
                type: integer
              selector:
                description: A label selector that matches one pod for each of `replicas`, for an HPA.
                type: string
              workers:
                description: Ready workers out of those wanted, such as `7/8`.
                type: string
              groups:
                description: Each group's cells.
                items:
                  description: A group's cells, counted.
                  properties:
                    name:
                      description: The group's name.
                      type: string
                    desiredReplicas:
                      description: Cells that the spec asks for.
                      type: integer
                    replicas:
                      description: Cells that exist.
                      type: integer
                    readyReplicas:
                      description: Cells whose workers are all ready.
                      type: integer
                    updatedReplicas:
                      description: Cells at the current revision.
                      type: integer
                    started:
                      description: Whether the group has had a cell, after which `dependsOn` no longer holds it back.
                      type: boolean
                    lastFailure:
                      description: The most recent reason to restart one of its cells.
                      properties:
                        worker:
                          description: The pod that failed.
                          type: string
                        reason:
                          description: The cause, in one word.
                          type: string
                        message:
                          description: The cause, with the container's last lines if it left any.
                          type: string
                        time:
                          description: When it was seen.
                          format: date-time
                          type: string
                      required:
                      - worker
                      - reason
                      - message
                      - time
                      type: object
                    change:
                      description: What has begun and not yet ended. An event marks each start and each end.
                      enum:
                      - Scaling
                      - RollingOut
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              endpoints:
                description: Where clients connect.
                items:
                  description: Where clients connect.
                  properties:
                    name:
                      description: '`endpoint` for that of `spec.endpoint`, a model''s name, `<model>-session`, `ray-dashboard`
                        or `ray-client`.'
                      type: string
                    url:
                      description: Its address inside the cluster.
                      type: string
                    ready:
                      description: For `endpoint`, its ready replicas over those that it should have.
                      type: string
                    message:
                      description: For `endpoint`, the `clients` that have no key.
                      type: string
                  required:
                  - name
                  - url
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              unreachable:
                description: The pods that the operator needs an answer from and cannot reach. At most 20 are listed.
                items:
                  description: A router, a draining engine or a replica of the endpoint whose state is unknown.
                  properties:
                    worker:
                      description: The pod's name.
                      type: string
                    since:
                      description: Since when the operator has had no usable answer from it.
                      format: date-time
                      type: string
                    message:
                      description: What happens when it is asked.
                      type: string
                  required:
                  - worker
                  - since
                  - message
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 20
              portRange:
                description: The operator's `--port-range`.
                type: string
              allocations:
                description: One entry for each pod.
                items:
                  description: The ports of one worker.
                  properties:
                    worker:
                      description: The pod's name.
                      type: string
                    uid:
                      description: The pod's UID.
                      type: string
                    checksum:
                      description: A checksum of the operator's labels and record on the pod, by which an edit of them is
                        noticed.
                      type: string
                    node:
                      description: Its node, once it is bound.
                      type: string
                    start:
                      description: The first port of its block. Absent if it needs no block.
                      type: integer
                    count:
                      description: The width of its block.
                      type: integer
                    ports:
                      description: Each port that it holds, by name; for a run, the first.
                      type: object
                      additionalProperties:
                        type: integer
                    cellId:
                      description: The attempt at its cell that it belongs to.
                      type: string
                  required:
                  - worker
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              reservations:
                description: 'Blocks kept for workers that are being replaced: stable ones, and ones chosen again.'
                items:
                  description: The block that a worker gets when it is next created.
                  properties:
                    worker:
                      description: The pod's name.
                      type: string
                    start:
                      description: The first port.
                      type: integer
                    count:
                      description: The number of ports.
                      type: integer
                  required:
                  - worker
                  - start
                  - count
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              retries:
                description: Cells that failed or were moved recently.
                items:
                  description: A cell that failed or was moved recently.
                  properties:
                    group:
                      description: Its group.
                      type: string
                    cell:
                      description: Its index.
                      type: integer
                    cellId:
                      description: The last attempt that was given up.
                      type: string
                    revision:
                      description: The revision of that attempt. Another one starts afresh.
                      type: string
                    failures:
                      description: Attempts that failed in a row.
                      type: integer
                    moves:
                      description: Attempts given up in a row for another block.
                      type: integer
                    notBefore:
                      description: When the next attempt may start.
                      format: date-time
                      type: string
                    domain:
                      description: The value of `topologyKey` that has room for the next attempt.
                      type: string
                    node:
                      description: The node on which the last attempt failed.
                      type: string
                    triedNodes:
                      description: Nodes on which it failed twice. The next attempt keeps off them, to find out whether they
                        are the cause.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 65536
                  required:
                  - group
                  - cell
                  - cellId
                  - revision
                  - notBefore
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              generations:
                description: The versions of prefill/decode models.
                items:
                  description: A version of a prefill/decode model that is wanted, or that still has pods.
                  properties:
                    model:
                      description: The model's name.
                      type: string
                    name:
                      description: The value of its pods' `generation` label.
                      type: string
                    spec:
                      description: What its routers are made from, as JSON, so that they can be replaced during a rollout.
                      type: string
                  required:
                  - model
                  - name
                  - spec
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              quarantine:
                description: Ports that every pool avoids for now.
                items:
                  description: A port that a process outside Kubernetes was found on.
                  properties:
                    node:
                      description: The node.
                      type: string
                    port:
                      description: The port.
                      type: integer
                    until:
                      description: When it is tried again.
                      format: date-time
                      type: string
                  required:
                  - node
                  - port
                  - until
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              schedulingProblem:
                description: What the last look at the nodes found. It stands until the next one.
                properties:
                  reason:
                    description: The cause, in one word.
                    type: string
                  message:
                    description: The pod, the cause and what to change.
                    type: string
                required:
                - reason
                - message
                type: object
              wasComplete:
                description: Whether every group has been complete, with no outage since. It then stays `Ready` while it grows
                  or rolls.
                type: boolean
              served:
                description: 'What has served: groups, models as `model/NAME`, and `spec/endpoint`. If one stops, that is
                  an outage.'
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              lastValidSpec:
                description: The last spec without a mistake, as JSON, by which the pool is run while its spec has one. At
                  most 64 KiB.
                type: string
              previousSpec:
                description: The spec from before the first edit, as JSON, until a ControllerRevision holds it.
                type: string
              weights:
                description: What each `hf://` and `s3://` path was resolved to.
                items:
                  description: A path that begins with `hf://` or `s3://`, of the spec or of one of the kept revisions.
                  properties:
                    path:
                      description: The path, as it is written.
                      type: string
                    refreshId:
                      description: The `weights.refreshId` that it was looked up with.
                      type: string
                    revision:
                      description: The commit, or a digest of the bucket's listing, that every cell loads.
                      type: string
                    nodes:
                      description: Nodes that were seen to have it, which new cells prefer. At most 32 are listed.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 32
                    progress:
                      description: How far its downloads are, while there are any.
                      type: string
                  required:
                  - path
                  - revision
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              starts:
                description: The latest start of each group of engines.
                items:
                  description: Where the time went when a group's newest cell started.
                  properties:
                    group:
                      description: The group.
                      type: string
                    worker:
                      description: The cell's pod whose engine began last.
                      type: string
                    time:
                      description: When the cell was created.
                      format: date-time
                      type: string
                    schedulingSeconds:
                      description: The wait for a node, and for a queue.
                      type: integer
                    imageSeconds:
                      description: The time on the node until the engine began, other than for weights. Most of it goes into
                        pulling images.
                      type: integer
                    weightsSeconds:
                      description: The wait for the weights and for a copy of a compile cache.
                      type: integer
                    loadSeconds:
                      description: The engine's own time until it was ready.
                      type: integer
                  required:
                  - group
                  - worker
                  - time
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              adapters:
                description: Each model's adapters.
                items:
                  description: One of a model's adapters.
                  properties:
                    model:
                      description: The model's name.
                      type: string
                    name:
                      description: The adapter's name.
                      type: string
                    state:
                      description: 'The state of what the spec asks for. An earlier `path` may serve meanwhile. Default: `Loading`.'
                      enum:
                      - Loading
                      - Ready
                      - Failed
                      type: string
                    message:
                      description: How many engines have it or, for `Failed`, the error.
                      type: string
                    loadedAs:
                      description: The engines' name for the version that the endpoint sends requests to.
                      type: string
                    path:
                      description: The path of the version that last served.
                      type: string
                    refreshId:
                      description: That version's `weights.refreshId`.
                      type: string
                  required:
                  - model
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              autoscaling:
                description: The groups that autoscale.
                items:
                  description: The size of a group with `autoscale`, and what has been learned about it.
                  properties:
                    group:
                      description: The group's name.
                      type: string
                    cells:
                      description: The indexes of the cells that it should have.
                      items:
                        type: integer
                      type: array
                      x-kubernetes-list-type: atomic
                      maxItems: 65536
                    reason:
                      description: Why so many, for a person.
                      type: string
                    lastScaleTime:
                      description: When the number last changed.
                      format: date-time
                      type: string
                    capacity:
                      description: 'What one cell is taken to achieve: requests at once or, for prefill, prompt tokens a second.'
                      type: number
                    revision:
                      description: The revision of the cells that `capacity` was learned on.
                      type: string
                    coldStartSeconds:
                      description: How long its latest cell took to become ready.
                      type: integer
                  required:
                  - group
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              failedStarts:
                description: The models that may sleep and whose last start failed.
                items:
                  description: A start that could not finish, of a model that may sleep. The pool stays `Stalled` after its
                    pods have gone.
                  properties:
                    model:
                      description: The model's name.
                      type: string
                    group:
                      description: The group whose cell did not start.
                      type: string
                    release:
                      description: A hash of the model's engines. An edit of them ends the stall.
                      type: string
                    reason:
                      description: The cause, in one word.
                      type: string
                    message:
                      description: The cause, for a person.
                      type: string
                    retry:
                      description: Whether a failed edit is tried again when the model has gone to sleep.
                      type: boolean
                  required:
                  - model
                  - group
                  - release
                  - reason
                  - message
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              canaries:
                description: The models with `canary`.
                items:
                  description: The releases of a model with `canary`. A release is the revisions of all of the model's engines.
                  properties:
                    model:
                      description: The model's name.
                      type: string
                    stableSpec:
                      description: The `spec-hash` of the ControllerRevision that the model's own engines and routers are
                        made from.
                      type: string
                    release:
                      description: The release of the spec, while it is not the stable one.
                      type: string
                    state:
                      description: '`Promoted` lasts until the canary''s cells have drained. `RolledBack` lasts until the
                        engines'' spec changes. Default: `Stable`.'
                      enum:
                      - Stable
                      - Starting
                      - Comparing
                      - Promoted
                      - RolledBack
                      type: string
                    startTime:
                      description: When that state began.
                      format: date-time
                      type: string
                    probing:
                      description: Whether the endpoint sends requests of its own, because clients send too few.
                      type: boolean
                    message:
                      description: The figures of the comparison, or why it ended.
                      type: string
                  required:
                  - model
                  - stableSpec
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              avoidedNodes:
                description: Nodes that some group's new cells keep off for now.
                items:
                  description: A node on which a cell failed twice, and then worked on another.
                  properties:
                    group:
                      description: The group whose new cells keep off it.
                      type: string
                    revision:
                      description: The revision that failed. Another one starts afresh.
                      type: string
                    node:
                      description: The node.
                      type: string
                    until:
                      description: When it is tried again.
                      format: date-time
                      type: string
                    needed:
                      description: Whether it is used even so, because no other node has room.
                      type: boolean
                  required:
                  - group
                  - revision
                  - node
                  - until
                  type: object
                type: array
                x-kubernetes-list-type: atomic
                maxItems: 65536
              job:
                description: The Ray job's progress.
                properties:
                  runId:
                    description: The `runId` that this describes.
                    type: string
                  state:
                    description: '`Waiting` covers the time before each attempt. `Succeeded` and `Failed` are final. Default:
                      `Waiting`.'
                    enum:
                    - Waiting
                    - Submitting
                    - Running
                    - Succeeded
                    - Failed
                    type: string
                  attempt:
                    description: Attempts begun.
                    type: integer
                  failures:
                    description: Attempts failed.
                    type: integer
                  disruptions:
                    description: Attempts that ended after a pod was taken from them, and were no failures.
                    type: integer
                  submissionId:
                    description: Ray's name for the latest attempt, as in `ray job logs`.
                    type: string
                  head:
                    description: 'The run of the head that the attempt belongs to: its pod''s UID and restart count.'
                    type: string
                  firstStartTime:
                    description: When the first attempt began, or the first since the pool was resumed.
                    format: date-time
                    type: string
                  startTime:
                    description: When the latest attempt began.
                    format: date-time
                    type: string
                  endTime:
                    description: When it ended.
                    format: date-time
                    type: string
                  message:
                    description: What the job is waiting for, or how the latest attempt ended.
                    type: string
                  logTail:
                    description: The end of the log of the latest attempt that has ended.
                    type: string
                  stopping:
                    description: Why the operator is stopping the attempt.
                    type: string
                  disruption:
                    description: The first pod or node that was taken from the attempt that runs.
                    type: string
                  models:
                    description: The protection that each model has.
                    items:
                      description: How the job is kept from sampling from a model's stale weights.
                      properties:
                        name:
                          description: The model's name.
                          type: string
                        groups:
                          description: Its groups of engines, if the job may train it.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                          maxItems: 65536
                        protection:
                          description: 'What follows the loss of one of those engines, as for `onStaleWeights`. Default: `None`.'
                          enum:
                          - FailAttempt
                          - KeepOutOfRouting
                          - None
                          type: string
                        message:
                          description: Why.
                          type: string
                        version:
                          description: During an attempt, the weight version that a new or returning engine must have. Empty
                            for the initial weights.
                          type: string
                        previousVersion:
                          description: The one before, which an engine may keep while an update is on its way.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                    maxItems: 65536
                  trained:
                    description: The models on which the latest attempt was seen to set a weight version.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                    maxItems: 65536
                  engines:
                    description: While an attempt runs, the engines that it can give weights to.
                    items:
                      description: The processes of one group's engines that the job's attempt relies on.
                      properties:
                        group:
                          description: The group.
                          type: string
                        incarnations:
                          description: A short hash of each one's incarnation, by its cell's index. It is empty once the job's
                            weights are lost.
                          type: object
                          additionalProperties:
                            type: string
                        updated:
                          description: The cells that were seen with other weights than they started with.
                          items:
                            type: integer
                          type: array
                          x-kubernetes-list-type: atomic
                          maxItems: 65536
                        behind:
                          description: The cells that may have missed an update, and are out of routing until they have the
                            latest version.
                          items:
                            type: integer
                          type: array
                          x-kubernetes-list-type: atomic
                          maxItems: 65536
                      required:
                      - group
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                    maxItems: 65536
                type: object
              placement:
                description: Whether the Ray job has room on the nodes.
                properties:
                  state:
                    description: Without room it is `Waiting`, with no pod, or `Requesting` nodes. With room it is `Claiming`,
                      `Placing`, and then `Placed`. Under a gang scheduler it is `Queued`, or `Draining` the pods of an earlier
                      admission.
                    enum:
                    - Waiting
                    - Requesting
                    - Claiming
                    - Placing
                    - Placed
                    - Queued
                    - Draining
                    type: string
                  since:
                    description: When it entered that state.
                    format: date-time
                    type: string
                  message:
                    description: What it waits for.
                    type: string
                  pool:
                    description: The pool's namespace and name.
                    type: string
                  devices:
                    description: The extended resources that it asks for, such as GPUs.
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                    maxItems: 65536
                  claims:
                    description: The room that other jobs count as taken, also between its attempts.
                    items:
                      description: The room that a job has on one node.
                      properties:
                        node:
                          description: The node's name.
                          type: string
                        requests:
                          description: What the job's pods take of it, or will take.
                          type: object
                          additionalProperties:
                            type: number
                      required:
                      - node
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                    maxItems: 65536
                  waitStartTime:
                    description: Since when some pod has lacked a node.
                    format: date-time
                    type: string
                  notBefore:
                    description: When it may next ask for nodes.
                    format: date-time
                    type: string
                  refused:
                    description: Whether the scheduler has refused a pod that seemed to fit.
                    type: boolean
                  admission:
                    description: The name under which a gang scheduler is asked to admit it.
                    type: string
                required:
                - state
                - since
                type: object
            type: object
            default:
              observedGeneration: 0
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 63
          message: metadata.name must fit a label of 63 characters; shorten it
