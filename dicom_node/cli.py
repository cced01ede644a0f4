"""The command line. It imports a command's module only once that is chosen, so `--help` is instant."""

import gc
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Sequence
from datetime import date
from importlib import import_module
from pathlib import Path
from types import ModuleType

from dicom_node import __version__
from dicom_node.errors import PeerError, UserError
from dicom_node.logs import quieten_libraries
from inference.refusal import Refusal
from storage.errors import NotAllowed

KINDS = ("summary", "gsps", "pdf")
ROLES = ("radiologist", "coordinator", "admin")
RECALL_VIEWS = ("due", "overdue", "open", "ended")
ENTRY_KINDS = ("call", "letter", "plan", "left", "smoking", "family-history", "work-up", "biopsy", "diagnosis")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    quieten_libraries()
    module, _, function = options.run.partition(":")
    if module in ("learn", "evaluate") and not options.data.is_dir():
        module = "risk"
    try:
        return int(getattr(_imported(f"dicom_node.commands.{module}"), function or "run")(options))
    except (UserError, PeerError, Refusal, NotAllowed) as error:
        print(f"ldct-node: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f"ldct-node: this needs {error.name}. Install the `train` or `cluster` extra.", file=sys.stderr)
    except OSError as error:
        print(f"ldct-node: {error.filename or 'error'}: {error.strerror or error}", file=sys.stderr)
    except MemoryError:
        print("ldct-node: there is not enough memory.", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 2


def _imported(name: str) -> ModuleType:
    """What imports create lives to the end, so collecting garbage among it is a fifth of the start-up, for nothing."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _share(value: str) -> float:
    if not 0 <= float(value) <= 1:
        raise ArgumentTypeError("give a number from 0 to 1")
    return float(value)


def _positive(value: str) -> float:
    if not 0 < float(value) < float("inf"):
        raise ArgumentTypeError("give a number above 0")
    return float(value)


def _count(value: str) -> int:
    if not 0 < int(value) < 2**31:
        raise ArgumentTypeError("give a whole number above 0")
    return int(value)


def _device(value: str) -> str:
    if value not in ("auto", "cpu", "cuda") and not (value.startswith("cuda:") and value[5:].isdecimal()):
        raise ArgumentTypeError("give auto, cpu, cuda or cuda:N")
    return value


def _day(value: str) -> date:
    try:
        return date.fromisoformat(value)
    except ValueError as error:
        raise ArgumentTypeError("give a date as YYYY-MM-DD") from error


Command = Callable[..., ArgumentParser]


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "ldct-node", description="An AI node for lung-cancer screening. Not a cleared medical device."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: str, summary: str, *parents: ArgumentParser) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, parents=parents)
        added.set_defaults(run=run)
        return added

    config = ArgumentParser(add_help=False)
    config.add_argument(
        "--config", type=Path, default=Path("ldct-node.toml"), metavar="FILE", help="default: %(default)s"
    )
    networks = ArgumentParser(add_help=False)
    networks.add_argument("--weights", type=Path, metavar="FOLDER", help="instead of the shipped weights")
    networks.add_argument("--device", type=_device, default="auto", help="auto, cpu, cuda or cuda:N")
    _add_analysis(command, networks)
    _add_service(command, config)
    shared = ArgumentParser(add_help=False, parents=[config])
    shared.add_argument("--json", action="store_true", help="print JSON")
    _add_administration(command, shared)
    _add_programme(command, shared)
    _add_users(command("user", "user", "manage who may use the console and the API"), shared)
    _add_learning(command, networks)
    return parser


def _add_analysis(command: Command, networks: ArgumentParser) -> None:
    analyze = command("analyze", "analyze", "analyse a folder of DICOM files, with no network", networks)
    analyze.add_argument("folder", type=Path, metavar="FOLDER")
    analyze.add_argument(
        "--prior", type=Path, action="append", default=[], metavar="FOLDER", help="an earlier exam; may be repeated"
    )
    analyze.add_argument("--min-confidence", type=_share, metavar="X", help="report nodules from this confidence up")
    analyze.add_argument(
        "--results", nargs="*", choices=KINDS, default=["summary"], help="what to write besides the SR and the SEG"
    )
    analyze.add_argument(
        "--context", choices=("screening", "diagnostic"), help="the kind of exam, instead of what its headers say"
    )
    analyze.add_argument("--family-history", choices=("yes", "no"), help="of lung cancer, for the Brock model")
    analyze.add_argument("--masks", action="store_true", help="write the lobes to lobes.nii.gz")
    analyze.add_argument("--risk", type=Path, metavar="FOLDER", help="a risk model trained on outcomes")
    analyze.add_argument("--attribution", action="store_true", help="draw what raised that model's scores")
    analyze.add_argument("--out", type=Path, required=True, metavar="OUT")

    demo = command("demo", "demo", "try the node against an embedded PACS")
    demo.add_argument("--exam", type=Path, metavar="FOLDER", help="your own CT, instead of the phantom")
    demo.add_argument("--stay", action="store_true", help="keep running, so that the exam can be read and signed")
    demo.add_argument("--out", type=Path, default=Path("demo-output"), help="default: %(default)s")


def _add_service(command: Command, config: ArgumentParser) -> None:
    init = command("init", "init", "write a commented configuration file", config)
    defaults = {"ae-title": "LDCT", "port": 11112, "data-dir": "ldct-data"}
    for name, default in (defaults | {"pacs-ae-title": "PACS", "pacs-host": "127.0.0.1", "pacs-port": 4242}).items():
        init.add_argument(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    command("serve", "serve", "run the node", config)
    command("worker", "serve:worker", "analyse for a cluster", config)
    backfill = command("backfill", "backfill", "analyse past exams from an archive, to build history", config)
    backfill.add_argument("--from", dest="first", type=_day, required=True, metavar="DATE")
    backfill.add_argument("--to", dest="last", type=_day, required=True, metavar="DATE")
    backfill.add_argument("--per-hour", type=_positive, default=60, metavar="N", help="default: %(default)s")
    backfill.add_argument("--archive", metavar="AE_TITLE", help="default: the first")
    backfill.add_argument("--deliver", action="store_true", help="file the results in the old studies")


def _add_administration(command: Command, shared: ArgumentParser) -> None:
    listing = ArgumentParser(add_help=False, parents=[shared])
    listing.add_argument("--limit", type=_count, default=50, help="default: %(default)s")
    one = ArgumentParser(add_help=False, parents=[shared])
    one.add_argument("exam", type=int, metavar="EXAM", help="its number, as `exams` lists it")

    command("doctor", "admin:doctor", "check the configuration, this machine and each peer", shared)
    echo = command("echo", "admin:echo", "see whether a DICOM, DICOMweb, HL7 or FHIR peer answers", shared)
    echo.add_argument("peer", metavar="PEER", help="its AE title or its label")
    rejected = command("senders", "admin:rejected", "list the rejected senders, and what would admit each", shared)
    rejected.add_argument("--forget", type=_count, metavar="N", help="take that one off the list")
    command("status", "admin:status", "show the queue and the disk", shared)
    exams = command("exams", "admin:list_exams", "list or search exams, newest first", listing)
    exams.add_argument("words", nargs="*", metavar="WORD", help="of a name, an ID or an accession number; or a date")
    exams.add_argument("--state", default="", help="a state, or `attention`")
    exams.add_argument("--csv", action="store_true", help="print all that match, with category and follow-up date")
    exams.add_argument("--spreadsheet", action="store_true", help="the same, with IDs marked so that Excel keeps them")
    command("show", "admin:show", "show an exam's state, deliveries and timeline", one)
    prior, linked = ("PRIOR", "its date or study UID, as `show` lists them"), ("PATIENT_ID", "the other ID")
    actions = {
        "retry": ("try again whatever failed", None),
        "reanalyse": ("analyse an exam again", None),
        "resend": ("send its results again", None),
        "use-series": ("read an exam from another series", ("SERIES", "its number or UID, or `auto`")),
        "use-prior": ("compare an exam with that prior too", prior),
        "exclude-prior": ("never compare an exam with that prior", prior),
        "auto-prior": ("leave a chosen or excluded prior to the node again", prior),
        "link": ("say that another patient ID is this exam's patient's", linked),
        "unlink": ("undo a link", linked),
        "close": ("take an exam off the list of those that need attention", None),
        "dismiss": ("want no result for an exam", None),
        "reinstate": ("undo a dismissal, a withdrawal or a correction", None),
        "delete": ("delete one exam from the node", None),
    }
    for action, (summary, value) in actions.items():
        added = command(action, "admin:act", summary, one)
        added.set_defaults(action=action, value="", issuer="", yes=action != "delete")
        if value:
            added.add_argument("value", metavar=value[0], help=value[1])
        if value is linked:
            added.add_argument("--issuer", default="", help="of the other ID")
        if action == "delete":
            added.add_argument("--yes", action="store_true")
    purge = command("purge", "admin:purge", "delete all that the node holds of a patient", shared)
    purge.add_argument("patient_id", metavar="PATIENT_ID")
    purge.add_argument("--issuer")
    purge.add_argument("--yes", action="store_true")
    audit = command("audit", "admin:audit", "show who sent, viewed and did what", listing)
    audit.add_argument("--patient", default="", metavar="WORDS", help="as for `exams`")
    audit.add_argument("--person", default="", metavar="NAME", help="a user, an account on this machine or an AE title")
    audit.add_argument("--exam", type=_count, help="its number, even if it has been deleted")
    audit.add_argument("--from", dest="first", type=_day, metavar="DATE")
    audit.add_argument("--to", dest="last", type=_day, metavar="DATE")
    audit.add_argument("--csv", action="store_true", help="print all that match")
    command("backup", "admin:back_up", "copy the history and the results", shared).add_argument("folder", type=Path)
    command("restore", "admin:restore", "fill an empty node from a backup", shared).add_argument("folder", type=Path)


def _add_programme(command: Command, shared: ArgumentParser) -> None:
    recall = command("recall", "programme:list_recall", "list the patients whose follow-up is due", shared)
    recall.add_argument("words", nargs="*", metavar="WORD", help="search all patients, by ID or name")
    recall.add_argument("--view", choices=RECALL_VIEWS, default="due", help="default: due within 30 days, or earlier")
    recall.add_argument("--limit", type=_count, default=50, help="default: %(default)s")
    recall.add_argument("--csv", action="store_true", help="print all that match")
    whose = ArgumentParser(add_help=False, parents=[shared])
    whose.add_argument("exam", type=int, metavar="EXAM", help="the number of any exam of the patient's")
    command("patient", "programme:patient", "show a patient's recall, exams and log", whose)
    record = command("record", "programme:record", "record a call, a risk factor or an outcome", whose)
    record.add_argument("kind", choices=ENTRY_KINDS, metavar="KIND", help=", ".join(ENTRY_KINDS))
    record.add_argument("value", nargs="?", default="", metavar="VALUE", help="leave it out to see the choices")
    record.add_argument("--date", type=_day, help="default: today; of a plan, when the follow-up is due")
    record.add_argument("--pack-years", default="", metavar="N")
    record.add_argument("--note", default="")
    sheet = command("import", "programme:import_sheet", "import risk factors and outcomes from a CSV", shared)
    sheet.add_argument("file", type=Path, metavar="FILE")
    figures = command("figures", "programme:show_figures", "show the programme's figures", shared)
    figures.add_argument("--year", type=_count, help="only the exams of that year")
    export = command("export", "programme:export", "write the signed exams without identifiers, for `train`", shared)
    export.add_argument("folder", type=Path, metavar="FOLDER")


def _add_users(user: ArgumentParser, shared: ArgumentParser) -> None:
    commands = user.add_subparsers(title="commands", metavar="COMMAND", required=True)
    actions = {
        "add": ("add", "add a user, with a password from standard input"),
        "list": ("list_users", "list the users"),
        "token": ("token", "print a new token for the API"),
        "password": ("change", "set a password from standard input, and end the user's logins"),
        "role": ("change", "replace a user's roles"),
        "revoke": ("change", "end all of a user's logins and tokens"),
        "disable": ("change", "shut a user out"),
        "enable": ("change", "let a disabled user in again"),
    }
    for action, (function, summary) in actions.items():
        added = commands.add_parser(action, help=summary, description=summary, parents=[shared])
        added.set_defaults(run=f"user:{function}", action=action)
        if action != "list":
            added.add_argument("name", metavar="NAME")
        if action in ("add", "role"):
            added.add_argument("--role", choices=ROLES, action="append", required=True, help="may be repeated")
        if action == "add":
            added.add_argument("--full-name", default="", metavar="FAMILY^GIVEN", help="for signed reports")


def _add_learning(command: Command, networks: ArgumentParser) -> None:
    data = ArgumentParser(add_help=False)
    data.add_argument("data", type=Path, metavar="DATA", help="a data folder, or a cohort's CSV for a risk model")
    data.add_argument(
        "--work", type=Path, default=Path("ldct-work"), metavar="FOLDER", help="for caches and checkpoints"
    )
    train = command("train", "learn:train", "train the networks", data, networks)
    train.add_argument("--out", type=Path, required=True, metavar="OUT", help="the weights folder to write")
    train.add_argument(
        "--only",
        nargs="+",
        choices=("lungs", "lobes", "detector", "outliner", "rater"),
        help="copy the others from --weights",
    )
    train.add_argument("--length", type=_positive, default=1.0, help="a multiple of the shipped number of steps")
    train.add_argument("--width", type=_positive, default=1.0, help="a multiple of the shipped number of channels")
    train.add_argument("--seed", type=int, default=0)
    cohort = train.add_argument_group("with a CSV")
    cohort.add_argument("--model", choices=("nodule-net", "end-to-end"))
    cohort.add_argument("--label", choices=("outcomes", "ratings", "made-up"), help="only outcomes may reach a report")
    cohort.add_argument("--members", type=_count, help="the size of the ensemble; default: 5 and 10, as published")
    cohort.add_argument("--batch", type=_count, help="exams a step and a process; default: 32 and 8")
    cohort.add_argument(
        "--coarsen", type=int, choices=(1, 2, 4), default=1, help="a multiple of the paper's voxel size"
    )
    cohort.add_argument("--imagenet", type=Path, metavar="FILE", help="torchvision's GoogLeNet weights, to inflate")
    calibrate = command(
        "calibrate", "risk:calibrate", "set a risk model's probabilities and LUMAS buckets", data, networks
    )
    calibrate.add_argument("--risk", type=Path, required=True, metavar="FOLDER")
    evaluate = command("evaluate", "evaluate:evaluate", "score the networks", data, networks)
    evaluate.add_argument("--split", choices=("validation", "test"), default="test")
    evaluate.add_argument("--risk", type=Path, metavar="FOLDER", help="with a CSV: the risk model to score")
