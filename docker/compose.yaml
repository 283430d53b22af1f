# A master, two workers and Jupyter:  CLAIMS=/path/to/claims docker compose --file docker/compose.yaml up --build
# Open the link to 127.0.0.1:8888 that it prints. Spark has no passwords, so none of its ports is published.
name: rxcohort

x-member: &member
  image: rxcohort
  pull_policy: never
  volumes:
    - work:/work
    - ${CLAIMS:?name the folder of claims, which may be empty}:/claims:ro
    - ./spark-defaults.conf:/etc/spark/spark-defaults.conf:ro
  environment:
    SPARK_CONF_DIR: /etc/spark

services:
  master:
    <<: *member
    build:
      context: ..
      dockerfile: docker/Dockerfile
    hostname: master
    command: [master, --host, master]

  worker:
    <<: *member
    command: [worker, --cores, "2", --memory, 2g, "spark://master:7077"]
    depends_on: [master]
    deploy:
      replicas: 2

  notebook:
    <<: *member
    hostname: notebook
    command: [notebook, --ip, 0.0.0.0]   # Inside the container. From outside it is on loopback alone.
    depends_on: [worker]
    ports:
      - 127.0.0.1:8888:8888

volumes:
  work:
