from torchvq.cli.main import main

main()
