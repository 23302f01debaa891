# Nightly runs on Prefect work pools. Copy this file to your project's root, and there:
#
#   prefect work-pool create evalyard-process --type process
#   prefect deploy --name nightly
#   prefect worker start --pool evalyard-process
#
# Both deployments run the project where it lies, so each run sees the files as they are then, and
# the store is the project's own. For workers on other machines, see prefect-git.yaml.

build:
  - evalyard.flows.deployments.steps.identify_project:
      id: project
  - prefect.deployments.steps.run_shell_script:
      id: user
      script: id -u
      stream_output: false

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ project.root }}"

definitions:
  nightly: &nightly
    entrypoint: evalyard.flows.deployed.experiment_flow
    parameters:
      experiment: baseline
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    # One run at a time. The next waits for its turn.
    concurrency_limit: 1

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
          - "{{ project.root }}:{{ project.root }}"
        # As root, the container would leave files in the store that you cannot replace.
        container_create_kwargs:
          user: "{{ user.stdout }}"
        env:
          HOME: /tmp
          DO_NOT_TRACK: "1"
