"""How each repository of chosen.tsv is started: its README's command, pointed at our data."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from . import data


@dataclass(frozen=True, kw_only=True)
class Recipe:
    command: str  # here and in the environment, {data} stands for the folder of the data
    packages: str  # what it imports besides torch and NumPy
    write_data: Callable[[Path, Path], None] | None = None  # a simulator needs none
    folder: str = "."  # of the checkout, where the command is typed
    source: str | None = None  # of the checkout, where the README has the package installed from
    environment: dict[str, str] = field(default_factory=dict)
    gpus: int = 1


RECIPES = {
    "karpathy/nanoGPT": Recipe(
        command="python train.py --dataset={data}",
        packages="",
        write_data=data.gpt2_tokens,
    ),
    # The script's own example names Qwen2-0.5B. This model has the same chat format.
    "huggingface/trl": Recipe(
        command="""python trl/scripts/sft.py
            --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct --dataset_name {data}
            --learning_rate 2.0e-5 --num_train_epochs 1 --packing --per_device_train_batch_size 2
            --gradient_accumulation_steps 8 --eos_token '<|im_end|>' --eval_strategy steps
            --eval_steps 100 --output_dir SmolLM2-SFT --push_to_hub""",
        packages="accelerate datasets transformers trl",
        write_data=data.conversations,
        source=".",
    ),
    "jingyaogong/minimind": Recipe(
        command="python train_pretrain.py --data_path {data}/text.jsonl",
        packages="datasets transformers",
        write_data=data.documents,
        folder="trainer",
    ),
    "pytorch/examples": Recipe(
        command="""python main.py --accel --emsize 650 --nhid 650 --dropout 0.5 --epochs 40
            --data {data}""",
        packages="",
        write_data=data.wikitext,
        folder="word_language_model",
    ),
    "huggingface/pytorch-image-models": Recipe(
        command="""./distributed_train.sh 4 --data-dir {data} --model seresnet34 --sched cosine
            --epochs 150 --warmup-epochs 5 --lr 0.4 --reprob 0.5 --remode pixel --batch-size 256
            --amp -j 4""",
        packages="huggingface_hub pyyaml safetensors torchvision",
        write_data=data.imagenet,
        gpus=4,
    ),
    "ashleve/lightning-hydra-template": Recipe(
        command="python src/train.py trainer=gpu paths.data_dir={data}",
        packages="hydra-colorlog hydra-core lightning rich rootutils torchmetrics torchvision",
        write_data=data.mnist,
    ),
    "ultralytics/yolov5": Recipe(
        command="""python train.py --data {data}/coco.yaml --epochs 300 --weights ''
            --cfg yolov5s.yaml --batch-size 64""",
        packages="opencv-python pandas scipy seaborn torchvision ultralytics ultralytics-thop",
        write_data=data.coco,
        environment={"YOLOV5_CONFIG_DIR": "{data}"},
    ),
    # It needs the older Transformers, PEFT and Accelerate that it pins.
    "yeyupiaoling/Whisper-Finetune": Recipe(
        command="""python finetune.py --base_model=openai/whisper-tiny --output_dir=output/
            --train_data={data}/train.json --test_data={data}/test.json""",
        packages="accelerate bitsandbytes librosa peft soundfile tensorboard transformers zhconv",
        write_data=data.transcribed_speech,
        environment={"CUDA_VISIBLE_DEVICES": "0"},
    ),
    "NVIDIA/BigVGAN": Recipe(
        command="""python train.py --config configs/bigvgan_v2_24khz_100band_256x.json
            --input_wavs_dir {data} --input_training_file {data}/train.txt
            --input_validation_file {data}/val.txt --list_input_unseen_wavs_dir {data}
            --list_input_unseen_validation_file {data}/dev.txt
            --checkpoint_path exp/bigvgan_v2_24khz_100band_256x""",
        packages="auraloss huggingface_hub librosa matplotlib nnAudio pesq tensorboard torchaudio",
        write_data=data.libritts,
    ),
    "speechbrain/speechbrain": Recipe(
        command="""python train.py train.yaml --data_folder={data}
            --train_annotation={data}/train.json --valid_annotation={data}/valid.json
            --test_annotation={data}/test.json""",
        packages="h5py huggingface_hub hyperpyyaml joblib scipy sentencepiece soundfile torchaudio",
        write_data=data.speakers,
        folder="templates/speaker_id",
        source=".",
    ),
    # The README gives the precision to Accelerate alone. The script then leaves LoRA's weights in
    # fp16, which GradScaler rejects, so it is given the precision too.
    "huggingface/diffusers": Recipe(
        command="""accelerate launch --mixed_precision=fp16 train_text_to_image_lora.py
            --pretrained_model_name_or_path={data}/model --train_data_dir={data}/photos
            --caption_column=text --resolution=512 --random_flip --train_batch_size=1
            --num_train_epochs=100 --checkpointing_steps=5000 --learning_rate=1e-04
            --lr_scheduler=constant --lr_warmup_steps=0 --seed=42 --output_dir=sd-naruto-model-lora
            --validation_prompt='cute dragon creature' --report_to=wandb --mixed_precision=fp16""",
        packages="accelerate datasets peft torchvision transformers wandb",
        write_data=data.captioned_photos,
        folder="examples/text_to_image",
        source="src",
    ),
    "lucidrains/denoising-diffusion-pytorch": Recipe(
        command="python {data}/train.py",
        packages="accelerate einops ema-pytorch scipy torchvision",
        write_data=data.photos_and_readme_script,
        source=".",
    ),
    "facebookresearch/DiT": Recipe(
        command="""torchrun --nnodes=1 --nproc_per_node=8 train.py --model DiT-XL/2
            --data-path {data}/train""",
        packages="diffusers timm torchvision",
        write_data=data.imagenet,
        gpus=8,
    ),
    # It needs the older Gymnasium and ALE that it pins, with Breakout's ROM, and NumPy 1.
    "vwxyzjn/cleanrl": Recipe(
        command="python cleanrl/ppo_atari.py --env-id BreakoutNoFrameskip-v4",
        packages="ale-py gymnasium opencv-python shimmy tensorboard tyro",
        source=".",
    ),
    "DLR-RM/rl-baselines3-zoo": Recipe(
        command="python train.py --algo ppo --env BreakoutNoFrameskip-v4",
        packages="ale-py huggingface_sb3 opencv-python optuna pytablewriter sb3_contrib shimmy",
    ),
}
