"""A throwaway Spark on loopback, which also answers Spark Connect."""

import os
import sys
import tempfile
from contextlib import contextmanager

from tests.server import free_port

# Tiny tables gain nothing from generated code or from Java's second compiler.
QUICK = {
    "spark.sql.shuffle.partitions": 2,
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@contextmanager
def spark(master="local[2]", settings=QUICK):
    """Gives a session, and the URL of its Connect server."""
    import pyspark

    # Executors in processes of their own need the last two to find Spark's classes.
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    os.environ.update(SPARK_HOME=os.path.dirname(pyspark.__file__), SPARK_SCALA_VERSION="2.13")
    with tempfile.TemporaryDirectory(prefix="ame_spark_") as folder:
        port = free_port()
        own = {
            "spark.master": master,
            "spark.driver.host": "127.0.0.1",
            "spark.log.level": "OFF",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.local.dir": folder,
            "spark.sql.warehouse.dir": f"{folder}/warehouse",
            "spark.hadoop.javax.jdo.option.ConnectionURL": "jdbc:derby:memory:catalog;create=true",
            "spark.driver.defaultJavaOptions": f"-Dderby.system.home={folder}",
            "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
            "spark.connect.grpc.binding.address": "127.0.0.1",
            "spark.connect.grpc.binding.port": port,
        }
        session = pyspark.sql.SparkSession.builder.config(map=own | settings).getOrCreate()
        try:
            yield session, f"sc://127.0.0.1:{port}"
        finally:
            session.stop()
