# A GPU, as gpufit found it. Plan for it with: --gpu THIS_FILE
version: 1
name: rtx-4050-laptop
label: RTX 4050 Laptop
total_mib: 6141
usable_mib: 5758
capability: "8.9"
flash: true
