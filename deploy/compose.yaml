# Scheduled retraining and the prediction server, on one store:
#   export FOLDLINE_TOKEN=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml run --rm schedule schedule add ...
x-foldline: &foldline
  image: foldline:0.2.0
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes:
    - data:/data
    - ${FOLDLINE_SOURCES:-../examples}:/sources:ro

services:
  schedule:
    <<: *foldline
    command: [schedule, run, --forever]
  serve:
    <<: *foldline
    command: [serve, --host, 0.0.0.0]
    environment:
      FOLDLINE_TOKEN: ${FOLDLINE_TOKEN:?set it to a secret}
    ports: ["127.0.0.1:8000:8000"]

volumes:
  data:
