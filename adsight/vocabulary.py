"""The names in a result. Their order is the order of the networks' outputs."""

CORE_KINDS = ("text", "logo", "product", "cta", "promo")
BRAND_KINDS = ("logo", "product", "cta")
# W_elem of the SSAT paper, heaviest first.
SOCIAL_WEIGHTS = {"face": 0.8, "certification": 0.7, "rating": 0.65, "avatar": 0.5, "testimonial": 0.5}
KINDS = (*CORE_KINDS, *SOCIAL_WEIGHTS)
# The kinds that real ads show often enough for a score to learn from.
COMMON_KINDS = (*CORE_KINDS, "face")
# What fusion measures for SSAT.
GAZE_SHARES = ("on_brand", "captured")
MEASURES = (*GAZE_SHARES, *(f"{kind}.{what}" for what in ("presence", "size") for kind in COMMON_KINDS))

SCORE_RANGES = {
    "attention_capture": (0.0, 1.0),
    "brand_attention": (0.0, 1.0),
    "memory": (0.0, 5.0),
    "conversion_intent": (0.0, 5.0),
    "aesthetic": (1.0, 5.0),
    "advertising": (1.0, 5.0),
}
# Brand attention is arithmetic on the gaze map and the boxes; SSAT regresses the rest.
LEARNT_SCORES = tuple(name for name in SCORE_RANGES if name != "brand_attention")

ATTRIBUTE_LABELS = {
    "ad_type": ("video_frame", "in_feed", "poster", "banner", "listing"),
    "visual_style": ("lifestyle", "studio", "typographic", "illustration", "collage"),
    "social_type": (*SOCIAL_WEIGHTS, "none"),
}

# A³-Law's pass/fail rules, in its three stages.
RULE_STAGES = {
    "perceptual_attention": ("image_fidelity", "integration_realism", "professional_polish"),
    "formal_interest": ("hue_adaptability", "color_harmonization", "layout_adaptability"),
    "desire_impact": ("copywriting_tone", "promotional_iconography"),
}
RULES = tuple(rule for rules in RULE_STAGES.values() for rule in rules)
RATINGS = ("aesthetic", "advertising")

DEFECTS = (
    "blank",
    "garbled_text",
    "placeholder_text",
    "cut_off",
    "overlap",
    "illegible_text",
    "distorted_subject",
    "stretched",
    "no_message",
)
DRIVER_CODE = "driver"
"""Of advice that cites a fitted score's driver, which is a suggestion and no fault."""
# What a designer calls the kinds whose names are jargon.
KIND_NAMES = {kind: kind for kind in KINDS} | {"cta": "button", "promo": "offer", "certification": "seal"}

# The fields of a record that are also columns of a CSV file.
PLAIN_FIELDS = ("file", "id", "model", "input_hash", "width", "height", "first_frame_only")
NESTED_FIELDS = ("elements", "placement", "scanpath", "regions", "salient_overlap", "stages", "rules", "advice")
LAST_FIELDS = ("heatmap", "error_code", "error_message")
# Files of 0.1.0 lack these. New columns go at the end, so that none of the others moves.
SCREEN_FIELDS = ("text", "defects", "defect_probabilities", "brief")
ADDED_FIELDS = ("scored_with", "frame_number", *SCREEN_FIELDS)
RECORD_FIELDS = (*PLAIN_FIELDS, *NESTED_FIELDS, *LAST_FIELDS, *ADDED_FIELDS)

# What stands behind each output of the shipped presets.
EVIDENCE = {
    "attention_capture": "Eye tracking on square e-commerce ads, with model-labelled boxes; none on banners.",
    "brand_attention": "Computed from the heatmap and boxes; checked against eye tracking in model-labelled boxes.",
    "memory": "Recognition tests on object photos, not on ads.",
    "conversion_intent": "People's stated liking of web ads, and model-labelled forecasts of it; no clicks or sales.",
    "aesthetic": "Model-labelled.",
    "advertising": "Model-labelled.",
    "ad_type": "Model-labelled.",
    "visual_style": "Model-labelled.",
    "social_type": "Derived from model-labelled boxes.",
    "heatmap": "Eye tracking on square e-commerce ads and on photos; other shapes are crops of those.",
    "elements": "Model-labelled boxes, text boxes from OCR, and composed ads.",
    "rules": "Model-labelled ads, and real ads damaged on purpose.",
}
