"""The keys of Ultralytics 8.4's cfg/default.yaml."""

from gpufit.core.doubts import ACTIVATIONS, TRAINING_STATE
from gpufit.dialects.options.table import Options, Unmodelled

OPTIONS = Options(
    # gpufit reads the first line. A workload's function applies the second.
    modelled="""
        batch nbs amp optimizer device task resume weight_decay
        model data cfg imgsz single_cls dropout overlap_mask mask_ratio
        mosaic mixup cutmix copy_paste
    """,
    # Training, then the loss's weights, augmentation, and what only predicts or exports.
    irrelevant="""
        mode epochs time patience save save_period cache workers project name exist_ok pretrained
        cls_remap verbose seed deterministic rect cos_lr close_mosaic fraction profile channels_last
        val split save_json conf iou max_det dnn plots nms lr0 lrf momentum warmup_epochs
        warmup_momentum warmup_bias_lr

        dis box cls cls_pw dfl pose kobj rle angle dlog dgrad dlam

        hsv_h hsv_s hsv_v degrees translate scale shear perspective flipud fliplr bgr
        copy_paste_mode auto_augment erasing

        source vid_stride stream_buffer visualize augment agnostic_nms classes retina_masks embed
        show save_frames save_txt save_conf save_crop show_labels show_conf show_boxes line_width
        format optimize dynamic simplify opset workspace tracker
    """,
    unmodelled={
        "multi_scale": Unmodelled("The trainer's enlarging of images", "adds"),
        "distill_model": Unmodelled("The teacher model", "adds"),
        "quantize": Unmodelled(
            "Quantization-aware training", "adds", unless=(16, 32, "fp16", "fp32")
        ),
        "freeze": Unmodelled("The trainer's freezing of layers", "saves", TRAINING_STATE),
        "compile": Unmodelled("torch.compile", "either", ACTIVATIONS),
    },
)
