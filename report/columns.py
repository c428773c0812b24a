"""The key to every CSV file in figures/. A column without an entry is an error."""

from collections.abc import Iterable

from art_ext.models import CIFAR10_NETWORKS
from report.training.recipes import REPORTED_RECIPES
from report.wording import NETWORKS

# The recipes of `make train` share two names with published networks.
TRAINED_IDS = {"delta": "ours_delta", "stadv_delta": "ours_stadv_delta"}
BENCHMARK_IDS = {"delta_l2": "delta"}
NETWORK_IDS = {
    **{name: f"The published {NETWORKS[name]} ResNet-32" for name in CIFAR10_NETWORKS},
    TRAINED_IDS["delta"]: "Our ResNet-32 from the recipe delta of make train",
    TRAINED_IDS["stadv_delta"]: "Our ResNet-32 from the recipe stadv_delta",
    **{name: "Our ResNet-32 from the recipe of that name" for name in REPORTED_RECIPES if name not in TRAINED_IDS},
    "wong_mnist": "The MNIST network of Wong, Rice and Kolter (2020)",
    "trades_mnist": "The MNIST network of Zhang et al. (2019)",
    "wong_cifar10_l2": "The CIFAR-10 network of Wong, Schmidt, Metzen and Kolter (2018)",
    "authors_delta": "The unpublished δ-trained network of the authors' notebook",
    "authors_stadv_delta": "The unpublished δ+StAdv-trained network of the authors' notebook",
}
ENDINGS = {
    "_low": "The lower end of the 95% interval: Wilson's for an accuracy, exact ranks for a median, Hall's for a mean",
    "_high": "The upper end of that interval",
    "_median": "The median over the broken images",
    "_mean": "The mean over the broken images",
}
COLUMNS = {
    "accuracy": "Share, 0 to 1, of images right before and after the attack; for a random model, over draws",
    "after_all": "Number of images that survive the default search and all the further attacks",
    "after_longer": "Number of images that survive the default search and one with ten times its max_iter",
    "after_transfer": "Number of images that survive the default search and transfer from four published networks",
    "allowed": "The most distortion, in the minimised metric, at which a success counts",
    "attack": (
        "The threat, a random defence, or none for clean images. In the training tables, clean is no attack, "
        "trained is the network's own threat"
    ),
    "attack_steps": "Steps of the attack inside training, after any warm-up",
    "autoattack_accuracy": "The same as accuracy, for AutoAttack",
    "autoattack_passes": "The same as passes, for AutoAttack",
    "autoattack_survivors": "The same as survivors, for AutoAttack",
    "broken": "Number of images that were right before the attack and wrong after it",
    "by_a_part": "Number of correct images that δ or StAdv breaks alone",
    "cases": "Number of pixels or images on which a statement was checked",
    "chance_of_clean_sample": "Probability that a sample of Figure 3's size has no image of lacking_as_printed",
    "channels": "blue for that channel alone; any if a pixel counts when one of its channels meets the condition",
    "checked_on": "What those cases are",
    "clean": "Accuracy without an attack after training, 0 to 1",
    "clean_accuracy": "Accuracy without an attack on the validation images, 0 to 1",
    "clean_before": "Accuracy without an attack before training, 0 to 1",
    "clean_prediction": "Index of the class predicted for the original image",
    "clean_share": "Share of each training batch, 0 to 1, that is left clean, after any warm-up",
    "commit": "The commit of the authors' library, mister_ed, that holds the notebook",
    "correct": "Number of images that were right before the attack",
    "count": "The same as broken",
    "delta_levels": "Budget of the addition, in levels of 255",
    "device": "What the run was computed on",
    "dissimilarity": "Median 1 - SSIM over the images that both implementations break",
    "distortion_needed": (
        "The minimised metric (1 - SSIM or LPIPS) of the success; 0 if the image was already wrong, inf if it resisted"
    ),
    "epoch": "Passes over the training images so far, counted from the published network",
    "epochs": "Passes over the training images, with any warm-up",
    "eps": "Budget of the addition in its norm, for pixels from 0 to 1",
    "exceptions": "Number of the cases in which the statement is false",
    "flip": "FLIP's mean error, 0 for an unchanged image",
    "flow_pixels": "Budget of the flow, in pixels per axis",
    "focus": "The trainer's setting of that name, after any warm-up",
    "forward_passes": "Times that the image went through the network without a gradient",
    "gradient_passes": "Times that the image went through the network with a gradient",
    "high_percent": "High-contrast pixels of the blue channel, in per cent",
    "image": "Index from 0 in CIFAR-10's test set, or among the packaged ImageNet photographs",
    "images": "Number of images that the row is taken over",
    "judge": "The metric in which a ratio is taken",
    "l2": "Euclidean length of the change, for pixels from 0 to 1",
    "label": "Index of the true class",
    "lacking": "Number of images without a low-contrast pixel or without a high-contrast one, with the corrected >",
    "lacking_as_printed": "The same, with the ≥ of the printed theorem",
    "lacking_exactly": "The same, by the exact interval that a flow reaches",
    "least_covered": "Least share of an image's pixels, 0 to 1, that meet either condition",
    "library_broken": "The same as broken, for the authors' library",
    "library_dissimilarity": "The same as dissimilarity, for the authors' library",
    "linf": "Largest change of a pixel, for pixels from 0 to 1. The printed tables multiply it by 255",
    "loss": "Mean training loss of the epoch",
    "low_percent": "Low-contrast pixels of the blue channel, in per cent",
    "lpips_vgg": "LPIPS on VGG features, 0 for an unchanged image",
    "median_covered": "Median share of an image's pixels, 0 to 1, that meet either condition",
    "method": (
        "paper for our version of the paper's optimiser, search for our search, ssim or lpips for the least visible "
        "attack by that metric, notebook for an output of the authors' notebooks"
    ),
    "minimised": "The metric or metrics that the attacks minimised",
    "minutes": "Training time, without validation",
    "network": "The network's id",
    "no_high": "Number of images without a high-contrast pixel, with the corrected >",
    "no_low": "Number of images without a low-contrast pixel",
    "norm": "The norm that bounds the addition: 2 or inf",
    "one_minus_ssim": "1 - SSIM, 0 for an unchanged image",
    "one_minus_ssim_uniform": "The same with a uniform 7 x 7 window",
    "one_minus_ssim_authors": "The same as the authors' library computes it: a uniform 7 x 7 window and a range of 2",
    "only_a_part": "Number of images that δ or StAdv breaks alone and δ+StAdv does not",
    "only_autoattack": "Number of images that AutoAttack breaks and our search does not",
    "only_combination": "Number of images that δ+StAdv breaks and neither part does",
    "only_ours": "Number of images that our search breaks and AutoAttack does not",
    "only_reference": "Number of the survivors that the reference attack breaks",
    "p": "P-value for the combination being quieter than each part on most images, with Holm's correction",
    "passes": "Mean passes through the network per image for our search, a gradient counting as two",
    "prediction": "Index of the class predicted for the attacked image",
    "quieter": "Share of the images, 0 to 1, whose ratio is above 1",
    "ratio": "Median over images of the better part's distortion, or the default search's, divided by the attack's",
    "recipe": "The recipe of make train that ran this epoch",
    "reported_accuracy": "The accuracy of a random model as evaluate reports it, from fewer draws",
    "robust": "Accuracy under the network's own threat after training, 0 to 1",
    "robust_accuracy": "Accuracy on the validation images under a short search of the network's own threat, 0 to 1",
    "robust_before": "Accuracy under that threat before training, 0 to 1",
    "scale": "Least share of the budget that breaks an image, or its median; 0 if already wrong, inf if it resisted",
    "scale_ratio": "Median over images of the better part's scale divided by the combination's",
    "ssim": "SSIM, 1 for an unchanged image",
    "ssim_uniform": "SSIM with a uniform 7 x 7 window",
    "ssim_authors": "SSIM as the authors' library computes it: a uniform 7 x 7 window and a range of 2",
    "start": "Id of the network that training began from",
    "statement": "The supplement's lemma or theorem",
    "success": "Whether the attacked image is misclassified",
    "survivors": "Number of images that are right both when clean and after our default search",
    "ten_minus_cvvdp": "10 - JOD by ColorVideoVDP, 0 for an unchanged image",
}


def check_columns(name: str, columns: Iterable[str]) -> None:
    for column in columns:
        stem = column
        for ending in ENDINGS:
            stem = stem if stem in COLUMNS else stem.removesuffix(ending)
        if stem not in COLUMNS:
            raise ValueError(f"The column {column!r} of {name} has no entry in report/columns.py.")
