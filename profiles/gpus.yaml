# The GPUs that --gpu knows by name. A new GPU is one entry; schema.json says what it may hold.
#
# total_mib is what nvidia-smi reports. "nominal" marks one that is the advertised GB x 1024, and
# "sibling" one taken from a card of the same generation and size.
# usable_mib is given for data-centre cards: the lowest CUDA-visible total in a report that names
# the card or, where it says "inferred", the total less 500 MiB (620 above 32 GB) for the driver.
# The other cards are taken to drive a desktop, and lose desktop_reserve_mib of defaults.yaml.
#
# Where one name is sold in several sizes, list the smallest too, or the name would mean a larger
# card in silence.
#
# Names are from NVIDIA/open-gpu-kernel-modules and capabilities from huggingface/huggingface.js.
# Sizes are from nvidia-smi captures in influxdata/telegraf, utkuozdemir/nvidia_gpu_exporter and
# XiongjieDai/GPU-Benchmarks-on-LLM-Inference, and from Ultralytics, Unsloth and llama.cpp start-up
# lines in public repositories. Many rest on one or two reports.

# GeForce
gtx-1050-ti: {label: GTX 1050 Ti, total_mib: 4096, capability: "6.1"}
gtx-1060-3gb: {label: GTX 1060 3GB, total_mib: 3072, capability: "6.1"}  # nominal
gtx-1060-6gb: {label: GTX 1060 6GB, total_mib: 6144, capability: "6.1"}  # nominal
gtx-1070: {label: GTX 1070, total_mib: 8192, capability: "6.1"}  # nominal
gtx-1080-ti: {label: GTX 1080 Ti, total_mib: 11264, capability: "6.1"}
gtx-1650: {label: GTX 1650, total_mib: 4096, capability: "7.5"}
gtx-1650-ti: {label: GTX 1650 Ti, total_mib: 4096, capability: "7.5"}
gtx-1660: {label: GTX 1660, total_mib: 6144, capability: "7.5"}
gtx-1660-super: {label: GTX 1660 SUPER, total_mib: 6144, capability: "7.5"}
gtx-1660-ti: {label: GTX 1660 Ti, total_mib: 6144, capability: "7.5"}  # nominal
rtx-2050: {label: RTX 2050, total_mib: 4096, capability: "8.6"}  # nominal
rtx-2060: {label: RTX 2060, total_mib: 6144, capability: "7.5"}
rtx-2070-super: {label: RTX 2070 SUPER, total_mib: 8192, capability: "7.5"}
rtx-2080-super: {label: RTX 2080 SUPER, total_mib: 8192, capability: "7.5"}
rtx-2080-ti: {label: RTX 2080 Ti, total_mib: 11264, capability: "7.5"}
rtx-3050-6gb: {label: RTX 3050 6GB, total_mib: 6144, capability: "8.6"}
rtx-3050-8gb: {label: RTX 3050 8GB, total_mib: 8192, capability: "8.6"}  # nominal
rtx-3050-laptop-4gb: {label: RTX 3050 Laptop 4GB, total_mib: 4096, capability: "8.6"}
rtx-3050-laptop-6gb: {label: RTX 3050 Laptop 6GB, total_mib: 6144, capability: "8.6"}
rtx-3050-ti-laptop: {label: RTX 3050 Ti Laptop, total_mib: 4096, capability: "8.6"}
rtx-3060-8gb: {label: RTX 3060 8GB, total_mib: 8192, capability: "8.6"}  # nominal
rtx-3060: {label: RTX 3060 12GB, total_mib: 12288, capability: "8.6"}
rtx-3060-laptop: {label: RTX 3060 Laptop, total_mib: 6144, capability: "8.6"}
rtx-3060-ti: {label: RTX 3060 Ti, total_mib: 8192, capability: "8.6"}
rtx-3070: {label: RTX 3070, total_mib: 8192, capability: "8.6"}
rtx-3070-laptop: {label: RTX 3070 Laptop, total_mib: 8192, capability: "8.6"}
rtx-3070-ti-laptop: {label: RTX 3070 Ti Laptop, total_mib: 8192, capability: "8.6"}
rtx-3080: {label: RTX 3080, total_mib: 10240, capability: "8.6"}
rtx-3080-laptop-8gb: {label: RTX 3080 Laptop 8GB, total_mib: 8192, capability: "8.6"}
rtx-3080-laptop-16gb: {label: RTX 3080 Laptop 16GB, total_mib: 16384, capability: "8.6"}
rtx-3080-ti: {label: RTX 3080 Ti, total_mib: 12288, capability: "8.6"}
rtx-3080-ti-laptop: {label: RTX 3080 Ti Laptop, total_mib: 16384, capability: "8.6"}  # nominal
rtx-3090: {label: RTX 3090, total_mib: 24576, capability: "8.6"}
rtx-4050-laptop: {label: RTX 4050 Laptop, total_mib: 6141, capability: "8.9"}
rtx-4060: {label: RTX 4060, total_mib: 8188, capability: "8.9"}
rtx-4060-laptop: {label: RTX 4060 Laptop, total_mib: 8188, capability: "8.9"}
rtx-4060-ti-8gb: {label: RTX 4060 Ti 8GB, total_mib: 8188, capability: "8.9"}  # sibling
rtx-4060-ti-16gb: {label: RTX 4060 Ti 16GB, total_mib: 16380, capability: "8.9"}
rtx-4070: {label: RTX 4070, total_mib: 12282, capability: "8.9"}
rtx-4070-laptop: {label: RTX 4070 Laptop, total_mib: 8188, capability: "8.9"}
rtx-4070-super: {label: RTX 4070 SUPER, total_mib: 12282, capability: "8.9"}  # sibling
rtx-4070-ti: {label: RTX 4070 Ti, total_mib: 12282, capability: "8.9"}
rtx-4070-ti-super: {label: RTX 4070 Ti SUPER, total_mib: 16376, capability: "8.9"}
rtx-4080: {label: RTX 4080, total_mib: 16376, capability: "8.9"}
rtx-4080-super: {label: RTX 4080 SUPER, total_mib: 16376, capability: "8.9"}
rtx-4080-laptop: {label: RTX 4080 Laptop, total_mib: 12282, capability: "8.9"}
rtx-4090: {label: RTX 4090, total_mib: 24564, capability: "8.9"}
rtx-4090-laptop: {label: RTX 4090 Laptop, total_mib: 16376, capability: "8.9"}
rtx-5050-laptop: {label: RTX 5050 Laptop, total_mib: 8151, capability: "12.0"}
rtx-5060: {label: RTX 5060, total_mib: 8151, capability: "12.0"}
rtx-5060-laptop: {label: RTX 5060 Laptop, total_mib: 8151, capability: "12.0"}
rtx-5060-ti-8gb: {label: RTX 5060 Ti 8GB, total_mib: 8151, capability: "12.0"}  # sibling
rtx-5060-ti-16gb: {label: RTX 5060 Ti 16GB, total_mib: 16311, capability: "12.0"}
rtx-5070: {label: RTX 5070, total_mib: 12227, capability: "12.0"}
rtx-5070-laptop: {label: RTX 5070 Laptop, total_mib: 8151, capability: "12.0"}
rtx-5070-ti: {label: RTX 5070 Ti, total_mib: 16303, capability: "12.0"}
rtx-5070-ti-laptop: {label: RTX 5070 Ti Laptop, total_mib: 12227, capability: "12.0"}
rtx-5080: {label: RTX 5080, total_mib: 16303, capability: "12.0"}
rtx-5080-laptop: {label: RTX 5080 Laptop, total_mib: 16303, capability: "12.0"}
rtx-5090: {label: RTX 5090, total_mib: 32607, capability: "12.0"}
rtx-5090-laptop: {label: RTX 5090 Laptop, total_mib: 24463, capability: "12.0"}

# Workstation
rtx-a500-laptop: {label: RTX A500 Laptop, total_mib: 4096, capability: "8.6"}  # nominal
rtx-a1000-laptop-4gb: {label: RTX A1000 Laptop 4GB, total_mib: 4096, capability: "8.6"}
rtx-a1000-laptop-6gb: {label: RTX A1000 Laptop 6GB, total_mib: 6144, capability: "8.6"}
rtx-a2000-laptop-4gb: {label: RTX A2000 Laptop 4GB, total_mib: 4096, capability: "8.6"}  # nominal
rtx-a2000-laptop-8gb: {label: RTX A2000 Laptop 8GB, total_mib: 8192, capability: "8.6"}  # nominal
rtx-a3000-laptop-6gb: {label: RTX A3000 Laptop 6GB, total_mib: 6144, capability: "8.6"}  # nominal
rtx-a3000-laptop-12gb: {label: RTX A3000 Laptop 12GB, total_mib: 12288, capability: "8.6"}  # nominal
rtx-a4000: {label: RTX A4000, total_mib: 16376, capability: "8.6"}
rtx-a4000-laptop: {label: RTX A4000 Laptop, total_mib: 8192, capability: "8.6"}  # nominal
rtx-a5000: {label: RTX A5000, total_mib: 24564, capability: "8.6"}  # sibling
rtx-a5000-laptop: {label: RTX A5000 Laptop, total_mib: 16384, capability: "8.6"}  # nominal
rtx-a6000: {label: RTX A6000, total_mib: 49140, capability: "8.6"}
rtx-1000-ada-laptop: {label: RTX 1000 Ada Laptop, total_mib: 6141, capability: "8.9"}  # sibling
rtx-2000-ada-laptop: {label: RTX 2000 Ada Laptop, total_mib: 8188, capability: "8.9"}  # sibling
rtx-3500-ada-laptop: {label: RTX 3500 Ada Laptop, total_mib: 12282, capability: "8.9"}  # sibling
rtx-4000-ada-laptop: {label: RTX 4000 Ada Laptop, total_mib: 12282, capability: "8.9"}
rtx-5000-ada-laptop: {label: RTX 5000 Ada Laptop, total_mib: 16376, capability: "8.9"}  # sibling
rtx-4000-ada: {label: RTX 4000 Ada, total_mib: 20475, capability: "8.9"}
rtx-6000-ada: {label: RTX 6000 Ada, total_mib: 49140, capability: "8.9"}

# Data centre
t4: {label: T4, total_mib: 15360, usable_mib: 14912, capability: "7.5"}
p100-12gb: {label: P100 12GB, total_mib: 12288, usable_mib: 11788, capability: "6.0"}  # inferred
p100: {label: P100, total_mib: 16384, usable_mib: 16269, capability: "6.0"}
v100-16gb: {label: V100 16GB, total_mib: 16384, usable_mib: 16130, capability: "7.0"}
v100-32gb: {label: V100 32GB, total_mib: 32768, usable_mib: 32268, capability: "7.0"}  # inferred
l4: {label: L4, total_mib: 23034, usable_mib: 22563, capability: "8.9"}
a10g: {label: A10G, total_mib: 23028, usable_mib: 22516, capability: "8.6"}
a40: {label: A40, total_mib: 46068, usable_mib: 45404, capability: "8.6"}  # from an unnamed card of this size
l40s: {label: L40S, total_mib: 46068, usable_mib: 45457, capability: "8.9"}
a100-40gb: {label: A100 40GB, total_mib: 40960, usable_mib: 40339, capability: "8.0"}
a100-80gb: {label: A100 80GB, total_mib: 81920, usable_mib: 81038, capability: "8.0"}
a100-80gb-pcie: {label: A100 80GB PCIe, total_mib: 81920, usable_mib: 81038, capability: "8.0"}
h100-pcie: {label: H100 PCIe, total_mib: 81559, usable_mib: 80939, capability: "9.0"}  # inferred
h100: {label: H100, total_mib: 81559, usable_mib: 81080, capability: "9.0"}
h200: {label: H200, total_mib: 143771, usable_mib: 143053, capability: "9.0"}
