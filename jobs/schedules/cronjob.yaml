# A nightly rebuild on the cluster of cluster/kubernetes.yaml. Adjust the image and the bucket.
# The secret knn-dask-storage holds the bucket's credentials (AWS_ACCESS_KEY_ID and so on);
# the workers take it too.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: knn-dask-rebuild
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 21600
      backoffLimit: 5
      # A retry resumes after a lost cluster or a held lock. It cannot mend these outcomes.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [2, 3, 4]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: rebuild
              image: registry.example/knn-dask:0.3.0
              args: [knn-dask, rebuild, "s3://your-bucket/corpus", --store, "s3://your-bucket/store",
                     --scheduler, "tls://knn-dask-scheduler:8786", --json]
              env:
                - {name: DASK_CONFIG, value: /etc/knn-dask/tls.yaml}
              envFrom:
                - secretRef: {name: knn-dask-storage}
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
                  - {key: client.pem, path: client.pem}
