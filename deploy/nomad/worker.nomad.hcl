# Several workers, away from the executors. docs/nomad.md says how to run it.

variable "s3_endpoint" {
  type = string
}

variable "s3_bucket" {
  type = string
}

variable "count" {
  default = 2
}

variable "node_pool" {
  default = "default"
}

variable "host_network" {
  description = "The clients' host_network on which the API listens"
  default     = "default"
}

variable "program" {
  default = "/usr/bin/glovebox"
}

variable "user" {
  description = "An account that nothing else uses. The package makes this one."
  default     = "glovebox-worker"
}

variable "uid" {
  description = "That account's number"
  default     = 1879048192
}

variable "ingress_domain" {
  description = "Turns the ingress on, for URLs under this domain. A proxy in front must end TLS."
  default     = ""
}

variable "settings" {
  description = "More lines for the configuration file"
  default     = ""
}

job "glovebox-worker" {
  type      = "service"
  node_pool = var.node_pool

  group "worker" {
    count = var.count

    network {
      port "api" {
        host_network = var.host_network
      }

      port "ingress" {
        host_network = var.host_network
      }
    }

    dynamic "service" {
      for_each = compact([var.ingress_domain])

      content {
        name     = "glovebox-ingress"
        provider = "nomad"
        port     = "ingress"
      }
    }

    service {
      name     = "glovebox-api"
      provider = "nomad"
      port     = "api"

      check {
        type            = "http"
        protocol        = "https"
        path            = "/healthz"
        tls_skip_verify = true # It sends no token, and dials an address where clients use a name.
        interval        = "10s"
        timeout         = "3s"
      }
    }

    update {
      max_parallel = 1
      auto_revert  = true
    }

    task "worker" {
      driver       = "raw_exec"
      user         = var.user
      kill_timeout = "30s"

      config {
        command = var.program
        args    = ["serve", "--role", "worker", "--config", "${NOMAD_SECRETS_DIR}/glovebox.yaml"]
      }

      # The token with which it reads the service catalogue, through the client's own socket.
      identity {
        file = true
      }

      resources {
        cpu    = 500
        memory = 1024
      }

      template {
        destination = "secrets/glovebox.yaml"
        data        = <<-EOF
          deployment_mode: production
          auth_mode: token
          state_dir: {{ env "NOMAD_TASK_DIR" }}/state
          listen: "{{ env "NOMAD_ADDR_api" }}"
          tls.certificate_file: api_cert
          tls.key_file: api_key
          database.url_file: database_url
          artifacts.store: s3
          artifacts.s3.endpoint: ${var.s3_endpoint}
          artifacts.s3.bucket: ${var.s3_bucket}
          artifacts.s3.access_key_id_file: s3_access_key_id
          artifacts.s3.secret_access_key_file: s3_secret_access_key
          cluster.ca_file: ca_cert
          cluster.cert_file: cert
          cluster.key_file: key
          cluster.nomad.address: unix:{{ env "NOMAD_SECRETS_DIR" }}/api.sock
          cluster.nomad.namespace: {{ env "NOMAD_NAMESPACE" }}
          cluster.nomad.token_file: nomad_token
          %{ if var.ingress_domain != "" }ingress.listen: "{{ env "NOMAD_ADDR_ingress" }}"%{ endif }
          %{ if var.ingress_domain != "" }ingress: {domain: ${var.ingress_domain}, https: true}%{ endif }
          ${var.settings}
        EOF
      }

      # Each item of the job's variable becomes a file. A change waits for the next start.
      dynamic "template" {
        for_each = [
          "ca_cert", "cert", "key", "api_cert", "api_key",
          "database_url", "s3_access_key_id", "s3_secret_access_key",
        ]

        content {
          destination          = "secrets/${template.value}"
          perms                = "0600"
          uid                  = var.uid
          error_on_missing_key = true
          change_mode          = "noop"
          data                 = "{{ with nomadVar \"nomad/jobs/glovebox-worker\" }}{{ .${template.value} }}{{ end }}"
        }
      }
    }
  }
}
