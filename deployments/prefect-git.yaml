# A nightly run on workers that share nothing with this machine. Copy this file to your project's
# root as prefect.yaml, fill in the repository and the bucket, and there:
#
#   prefect block create secret    # Once for each block that is named below.
#   prefect work-pool create evalyard-process --type process
#   prefect deploy --name nightly
#   prefect worker start --pool evalyard-process

build:
  - evalyard.flows.deployments.steps.identify_project: {}

pull:
  - prefect.deployments.steps.git_clone:
      repository: https://git.example.com/team/evals.git
      # For a private repository:
      # access_token: "{{ prefect.blocks.secret.git-token }}"

deployments:
  - name: nightly
    entrypoint: evalyard.flows.deployed.experiment_flow
    parameters:
      experiment: baseline
      confirm: true
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    # One run at a time. The next waits for its turn.
    concurrency_limit: 1
    work_pool:
      name: evalyard-process
      job_variables:
        env:
          DO_NOT_TRACK: "1"
          EVALYARD_STORE: s3://my-bucket/evals
          # Each run reads these blocks for itself. Write no {{ }} around them: `prefect deploy`
          # would put the secrets into the deployment, where the UI shows them.
          AWS_ACCESS_KEY_ID: prefect.blocks.secret.evalyard-s3-key-id
          AWS_SECRET_ACCESS_KEY: prefect.blocks.secret.evalyard-s3-secret
          OPENAI_API_KEY: prefect.blocks.secret.openai-api-key
