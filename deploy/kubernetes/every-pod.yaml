apiVersion: apps/v1
kind: Deployment
metadata:
  name: every-pod
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # A Service would otherwise add variables that begin with COCLICK_, as settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        # Makes a persistent volume writable. The default policy would also make the snapshots
        # group-writable at each mount, and a worker does not load those.
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coclick
          image: coclick
          envFrom:
            - configMapRef: {name: coclick}
            - secretRef: {name: coclick}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: files, mountPath: /etc/coclick, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: files, secret: {secretName: coclick-files, optional: true}}
