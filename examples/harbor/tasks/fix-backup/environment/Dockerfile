FROM python:3.12-slim
WORKDIR /app
COPY backup /usr/local/bin/backup
RUN chmod 755 /usr/local/bin/backup
