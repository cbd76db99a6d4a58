# An executor on every node of one pool. docs/nomad.md says how to run it.

variable "node_pool" {
  description = "The nodes that run sandboxes, and nothing else"
  default     = "glovebox-executors"
}

variable "host_network" {
  description = "The clients' host_network on which workers reach an executor"
  default     = "default"
}

variable "program" {
  default = "/usr/bin/glovebox"
}

variable "state_dir" {
  description = "Outlasts the allocation, so that an executor clears up after the one before it"
  default     = "/var/lib/glovebox"
}

variable "settings" {
  description = "More lines for the configuration file"
  default     = ""
}

job "glovebox-executor" {
  type      = "system"
  node_pool = var.node_pool

  group "executor" {
    network {
      port "door" {
        static       = 7481
        host_network = var.host_network
      }
    }

    service {
      name     = "glovebox-executor"
      provider = "nomad"
      port     = "door"

      check {
        type     = "tcp"
        interval = "10s"
        timeout  = "3s"
      }
    }

    restart {
      delay = "5s"
      mode  = "delay"
    }

    task "executor" {
      # It makes namespaces, cgroups and loop devices of its own, as root.
      driver       = "raw_exec"
      kill_timeout = "30s"

      config {
        command = var.program
        args    = ["serve", "--role", "executor", "--config", "${NOMAD_SECRETS_DIR}/glovebox.yaml"]
      }

      # For the daemons. Sandboxes have limits of their own.
      resources {
        cpu    = 500
        memory = 2048
      }

      template {
        destination = "secrets/glovebox.yaml"
        data        = <<-EOF
          deployment_mode: production
          auth_mode: token
          state_dir: ${var.state_dir}
          cluster.listen: "{{ env "NOMAD_ADDR_door" }}"
          cluster.ca_file: ca_cert
          cluster.cert_file: cert
          cluster.key_file: key
          ${var.settings}
        EOF
      }

      # Each item of the job's variable becomes a file. A change waits for the next start.
      dynamic "template" {
        for_each = ["ca_cert", "cert", "key"]

        content {
          destination          = "secrets/${template.value}"
          perms                = "0600"
          error_on_missing_key = true
          change_mode          = "noop"
          data                 = "{{ with nomadVar \"nomad/jobs/glovebox-executor\" }}{{ .${template.value} }}{{ end }}"
        }
      }
    }
  }
}
