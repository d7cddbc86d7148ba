"""What `brainc exec` gains from this package."""

from brainc.older.actions.adapt import adapt
from brainc.older.actions.perplexity import cross_validate, test
from brainc.older.actions.svd import decompose
from brainc.older.actions.tagging import write
from brainc.older.actions.vocabularies import create_label_map, write_word_and_class
from brainc.older.builders import builders
from brainc.older.mel.action import edit
from brainc.older.readers.opening import READERS, open_older
from brainc.training.execute import Extensions

EXTENSIONS = Extensions(
    builders=builders,
    on_data={"adapt": adapt, "test": test, "cv": cross_validate, "write": write},
    shared=("adapt",),
    without_data={
        "edit": edit,
        "SVD": decompose,
        "createLabelMap": create_label_map,
        "writeWordAndClass": write_word_and_class,
    },
    readers=dict.fromkeys(READERS, open_older),
)
