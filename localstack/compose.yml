# 4.14.0 is the last image that starts without an account and an auth token.
name: sandbar-localstack
services:
  localstack:
    image: localstack/localstack:4.14.0
    ports:
      - "127.0.0.1::4566"
    environment:
      SERVICES: dynamodb,sqs,s3,secretsmanager,lambda,iam,sts,logs
      DISABLE_EVENTS: "1"
      SKIP_SSL_CERT_DOWNLOAD: "1"
    volumes:
      # It starts a container for each Lambda.
      - /var/run/docker.sock:/var/run/docker.sock
