# Known hangs. docs/advisories.md describes the format.
# A range holds only versions that a release note, the project's history or the linked report shows to be affected.

- id: runc-seccomp-pipe
  component: runc
  summary: runc init deadlocks writing its seccomp program into its own pipe, once many containers have made new pipes small
  url: https://github.com/opencontainers/runc/pull/2871
  affected:
    - from: 1.0.0-rc93
      to: 1.0.0-rc93
      fixed_in: 1.0.0-rc94
      install: >-
        containerd.io 1.4.5-1 (deb) or 1.4.5-3.1 (RPM) from Docker's repository, or later;
        on EKS, AMI v20210518 (GPU: v20210519) or later, whose runc has the fix but still prints rc93
  evidence:
    - {cause: pipe-deadlock, role: helper}
  needs_large_pipes: true

- id: runc-missed-exit
  component: runc
  summary: runc in the foreground can miss the exit of a very short process; containerd runs it detached, which is probably safe
  url: https://github.com/opencontainers/runc/blob/main/CHANGELOG.md
  affected:
    - {from: 1.3.0, to: 1.3.5, fixed_in: 1.3.6}
    - {from: 1.4.0, to: 1.4.1, fixed_in: 1.4.2}
    - {from: 1.5.0-rc.1, to: 1.5.0-rc.1, fixed_in: 1.5.0-rc.2}

- id: containerd-1.2.0-shim-deadlock
  component: containerd
  summary: shims can deadlock; running shims keep the bug, so reboot after the upgrade
  url: https://github.com/containerd/containerd/releases/tag/v1.2.2
  affected:
    - {from: 1.2.0-rc.0, to: 1.2.0, fixed_in: 1.2.1}

- id: containerd-single-core-shim
  component: containerd
  summary: the shim hangs on machines with one core
  url: https://github.com/containerd/containerd/pull/4025
  affected:
    - {from: 1.2.12, to: 1.2.12, fixed_in: 1.2.13}

- id: containerd-shim-log-pipe
  component: containerd
  summary: the v1 shim blocks once its log pipe, which nobody reads, is full
  url: https://github.com/containerd/containerd/pull/4546
  affected:
    - {from: 1.4.0, to: 1.4.0, fixed_in: 1.4.1}
  evidence:
    - {cause: pipe-deadlock, role: shim}

- id: containerd-metrics-deadlock
  component: containerd
  summary: a metrics scrape can deadlock the daemon; containers then never start and runc init processes pile up
  url: https://github.com/containerd/containerd/pull/6788
  affected:
    - {from: 1.6.0, to: 1.6.2, fixed_in: 1.6.3}

- id: containerd-shim-create-deadlock
  component: containerd
  summary: the shim deadlocks if a container's first process dies while the container is being created
  url: https://github.com/containerd/containerd/issues/9103
  affected:
    - {from: 1.6.22, to: 1.6.24, fixed_in: 1.6.25}
    - {from: 1.7.3, to: 1.7.7, fixed_in: 1.7.8}
  evidence:
    - {cause: unknown, role: shim}

- id: containerd-exec-exit-lost
  component: containerd
  summary: the shim can lose the exit of an exec, so that execs and exec probes hang
  url: https://github.com/containerd/containerd/pull/9999
  affected:
    - {from: 1.6.29, to: 1.6.30, fixed_in: 1.6.31}
    - {from: 1.7.14, to: 1.7.14, fixed_in: 1.7.15}

# Earlier releases may have it too: 1.7.15 is the oldest on which it was reproduced, 1.6.35 the last before the fix.
- id: containerd-init-exit-lost
  component: containerd
  summary: the shim can lose the exit of a container that has execs in flight, which then stays running without a process
  url: https://github.com/containerd/containerd/pull/10675
  affected:
    - {from: 1.6.35, to: 1.6.35, fixed_in: 1.6.36}
    - {from: 1.7.15, to: 1.7.21, fixed_in: 1.7.22}
  evidence:
    - {cause: lost-exit}

- id: containerd-cni-deadlock
  component: containerd
  summary: the CNI library can deadlock the daemon, which kubelet then reports as down; k3s and RKE2 builds may have the fix
  url: https://github.com/containerd/containerd/pull/11269
  affected:
    - {from: 2.0.1, to: 2.0.2, fixed_in: 2.0.3}

- id: containerd-slow-create-blocks-shim
  component: containerd
  summary: a slow runc create blocks every other call to that pod's shim
  url: https://github.com/containerd/containerd/pull/13483
  affected:
    - {from: 2.3.0, to: 2.3.1, fixed_in: 2.3.2}
  evidence:
    - {cause: helper-hung, command: runc create}

- id: kernel-amazon-linux-5.4
  component: kernel
  summary: a regression in Amazon Linux 2's kernel hangs the inspection and killing of single containers
  url: https://github.com/awslabs/amazon-eks-ami/issues/1071
  affected:
    - {from: 5.4.214-120.368, to: 5.4.217-126.408, vendor: amzn2, fixed_in: 5.4.219-126.411, install: EKS AMI v20221104 or later}

- id: kernel-ubuntu-5.4-epoll
  component: kernel
  summary: an epoll regression in Ubuntu's generic kernel makes containerd's calls time out
  url: https://github.com/containerd/containerd/issues/7717
  affected:
    - {from: 5.4.0-132, to: 5.4.0-132, vendor: generic, fixed_in: 5.4.0-135, install: Ubuntu's kernel 5.4.0-135.152 or later}
