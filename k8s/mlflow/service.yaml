apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  ports:
    - {name: http, port: 5000, targetPort: http}
