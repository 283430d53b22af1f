# From this folder:  databricks bundle deploy --var workers=2  &&  databricks bundle run full_run
# docs/clusters.md gives starting sizes. On Azure or Google Cloud, also set node_type.
bundle:
  name: rxcohort
  databricks_cli_version: ">= 0.267.0"   # Earlier ones refuse a wheel outside this folder.

variables:
  workers:
    description: An estimate is 1 for a million people, 2 for 10 million and 8 for 150 million.
    default: 1
  node_type:
    description: A machine with 8 cores, 64 GB and a local disk.
    default: r6id.2xlarge
  safety_email:
    description: Who is told of a new signal, a held test or a failed refresh.
    default: safety@example.com

artifacts:
  rxcohort:
    type: whl
    path: ../..
    build: python3 -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    full_run:
      name: rxcohort run
      max_concurrent_runs: 1
      job_clusters: &clusters
        - job_cluster_key: main
          new_cluster:
            spark_version: 17.3.x-cpu-ml-scala2.13   # An ML runtime has a TensorFlow that suits its NumPy.
            data_security_mode: SINGLE_USER
            node_type_id: ${var.node_type}
            num_workers: ${var.workers}
            spark_conf:
              spark.executor.memory: 24g             # The rest is for Python, which does most of the work.
      tasks:
        - task_key: run
          job_cluster_key: main
          libraries: &libraries
            - whl: ../../dist/*.whl
          python_wheel_task:
            package_name: rxcohort
            entry_point: rxcohort
            parameters: [run, "${workspace.file_path}/study.yaml"]

    weekly_refresh:
      name: rxcohort refresh
      max_concurrent_runs: 1
      schedule:
        quartz_cron_expression: 0 0 2 ? * SUN
        timezone_id: UTC
      job_clusters: *clusters
      tasks:
        - task_key: refresh
          email_notifications:                       # Surveillance stands still for as long as it fails.
            on_failure: ["${var.safety_email}"]
          job_cluster_key: main
          libraries: *libraries
          python_wheel_task:
            package_name: rxcohort
            entry_point: rxcohort
            parameters: [refresh, "${workspace.file_path}/study.yaml"]
        - task_key: signals                          # It fails once for each new signal, and while a test is held.
          depends_on: [{task_key: refresh}]
          run_if: ALL_DONE                           # One study's failure must not hide another's signal.
          max_retries: 0                             # A retry would find nothing new, and succeed.
          email_notifications:
            on_failure: ["${var.safety_email}"]
          job_cluster_key: main
          libraries: *libraries
          python_wheel_task:
            package_name: rxcohort
            entry_point: rxcohort
            parameters: [signals, "${workspace.file_path}/study.yaml"]

targets:
  default:
    default: true
