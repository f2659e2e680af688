"""The entry point. Ctrl-C during the slow imports exits without a traceback."""


def main() -> None:
    try:
        from qualia_cli import main as command
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    command.main()


if __name__ == "__main__":
    main()
