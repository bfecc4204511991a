# The tracking server's image. From the repository root:
#   docker build --file mlflow/Dockerfile --tag csan-mlflow:0.3.0 .
FROM python:3.11-slim

COPY constraints.txt mlflow/requirements.txt /opt/server/
RUN pip install --no-cache-dir --constraint /opt/server/constraints.txt --requirement /opt/server/requirements.txt mlflow
COPY mlflow/start.sh /opt/server/

RUN useradd --uid 1000 --home-dir /tmp mlflow
USER 1000
WORKDIR /tmp

# Nothing reaches a container's loopback. What you publish decides who can connect.
ENV MLFLOW_HOST=0.0.0.0
EXPOSE 5000
CMD ["/opt/server/start.sh"]
