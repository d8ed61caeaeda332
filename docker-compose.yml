# A Postgres for the tests and for trying things out:
#   docker compose up -d --wait
#   AME_SQL_TEST_POSTGRES=postgresql://postgres:ame_sql@127.0.0.1:54329/postgres make test
services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ame_sql
    ports:
      - "127.0.0.1:54329:5432"
    shm_size: 256mb
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "postgres"]
      interval: 2s
      timeout: 3s
      retries: 30
