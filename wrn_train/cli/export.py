"""Write a run's network as one ONNX file, with its normalisation and class names."""

from wrn_train.cli import command
from wrn_train.files import user_path


@command.command()
def main(argv: list[str]) -> None:
    parser = command.parser("wrn-export", __doc__)
    parser.add_argument("run", type=user_path, metavar="RUN")
    parser.add_argument("--out", type=command.ending(".onnx"), default="model.onnx", help="default: model.onnx")
    command.add_run_options(parser, device=False)
    arguments = parser.parse_args(argv)
    trained = command.open_run(arguments.run, arguments)

    from wrn_train.inference.export import export

    gap = export(trained, arguments.out)
    print(f"Wrote {arguments.out}. In onnxruntime its logits are within {gap:.1e} of PyTorch's.")
