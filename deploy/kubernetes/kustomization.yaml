# The workers and the API, for a Kafka and a Redis that you already run. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [workers.yaml, serve.yaml]

images:
  - name: coclick
    newName: coclick
    newTag: 0.3.0

# Secret settings, COCLICK_REDIS among them, come from a Secret named coclick that you create.
configMapGenerator:
  - name: coclick
    literals:
      - COCLICK_KAFKA=kafka:9092
      - COCLICK_LOG_FORMAT=json

labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: coclick

patches:
  - path: every-pod.yaml
    target: {kind: Deployment}
  - path: every-worker.yaml
    target: {kind: Deployment, name: coclick-(ingest|learn|retag)}
