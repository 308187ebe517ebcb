#!/usr/bin/env bash
# Verifies and times the opencl backend. Arguments go to the commands that run models, such as --option opencl.device=1.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

# The bundled loader would look for drivers where it was built. Containers often have NVIDIA's, but no file that names it.
if [[ -z ${OCL_ICD_VENDORS:-} ]]; then
  export OCL_ICD_VENDORS=/etc/OpenCL/vendors
  compgen -G "$OCL_ICD_VENDORS/*.icd" >/dev/null || OCL_ICD_VENDORS=libnvidia-opencl.so.1
fi

on_device=(--backend opencl --no-fallback "$@")
bin/twinrun backends "$@"
for model in models/*.onnx; do bin/twinrun verify "$model" --steps "${on_device[@]}" | tail -n 8; done
bin/twinrun bench models/*.onnx "${on_device[@]}"
./sgemm bin
