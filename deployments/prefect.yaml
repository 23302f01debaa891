# Nightly runs on Prefect work pools. Copy this file to your project's root, and there:
#
#   prefect work-pool create evalyard-process --type process
#   prefect deploy --name nightly
#   prefect worker start --pool evalyard-process
#
# Both deployments run the project where it lies, so each run sees the files as they are then, and
# the store is the project's own. Workers on other machines need a `git_clone` pull step instead,
# and EVALYARD_STORE set to an s3:// URL.

build:
  - prefect.deployments.steps.run_shell_script:
      id: project
      script: pwd
      stream_output: false
  - prefect.deployments.steps.run_shell_script:
      id: user
      script: id -u
      stream_output: false

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ project.stdout }}"

definitions:
  nightly: &nightly
    entrypoint: evalyard.flows.deployed.experiment_flow
    parameters:
      experiment: baseline
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC

deployments:
  - <<: *nightly
    name: nightly
    work_pool:
      name: evalyard-process
      job_variables:
        env:
          DO_NOT_TRACK: "1"

  - <<: *nightly
    name: nightly-docker
    work_pool:
      name: evalyard-docker
      job_variables:
        # Any image that has Evalyard and what your evals import.
        image: evalyard:latest
        image_pull_policy: Never
        auto_remove: true
        # The store is in this folder, and so outlives the container.
        volumes:
          - "{{ project.stdout }}:{{ project.stdout }}"
        # As root, the container would leave files in the store that you cannot replace.
        container_create_kwargs:
          user: "{{ user.stdout }}"
        env:
          HOME: /tmp
          DO_NOT_TRACK: "1"
