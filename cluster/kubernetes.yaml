# A cluster for the Dask Kubernetes operator. It has been validated against the operator's CRD,
# and that is all: it has not been run.
#
# Build cluster/Dockerfile, put the image where the nodes can pull it, keep the data on S3, and then:
#   kubectl apply -f cluster/kubernetes.yaml
#   kubectl port-forward service/distmv-scheduler 8786
#   distmv fit kcca s3://bucket/study s3://bucket/model --scheduler tcp://127.0.0.1:8786
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: distmv
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: distmv:0.3.0
          args: [dask, scheduler, --no-dashboard]
          ports:  # the operator finds both by these names
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            initialDelaySeconds: 5
    service:
      type: ClusterIP  # whoever reaches a scheduler can run code on its workers
      selector:
        dask.org/cluster-name: distmv
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      containers:
        - name: worker
          image: distmv:0.3.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GB]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
