# A cluster for the Dask Kubernetes operator, reachable only inside Kubernetes and with a key.
#   cluster/make-certificates.sh cluster/tls
#   kubectl create secret generic knn-dask-tls --from-file=cluster/tls
#   kubectl apply -f cluster/kubernetes.yaml
# First push the image of cluster/Dockerfile to your registry, and put its name in both places.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: knn-dask
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: scheduler
          image: registry.example/knn-dask:0.3.0
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard,
                 --dashboard-address, ":8787"]
          env:
            - {name: DASK_CONFIG, value: /etc/knn-dask/tls.yaml}
            # The HTTP port has no login, so it serves the health check and nothing else.
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: '["distributed.http.health"]'}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /etc/knn-dask/keys, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: knn-dask-tls
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: scheduler.pem, path: scheduler.pem}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: knn-dask
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        # The operator cannot scale down unless this port answers. Refused there, it picks the
        # workers to retire itself, and the job computes again what they held.
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: worker
          image: registry.example/knn-dask:0.3.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --protocol, tls, --nthreads, "2",
                 --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: DASK_CONFIG, value: /etc/knn-dask/tls.yaml}
            # The operator would otherwise set a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://knn-dask-scheduler:8786"}
          envFrom:
            - secretRef: {name: knn-dask-storage, optional: true}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: tls, mountPath: /etc/knn-dask/keys, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: knn-dask-tls
            items:
              - {key: ca.pem, path: ca.pem}
              - {key: worker.pem, path: worker.pem}
