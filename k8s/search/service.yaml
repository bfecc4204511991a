apiVersion: v1
kind: Service
metadata:
  name: search
spec:
  ports:
    - {name: http, port: 8000, targetPort: http}
