from torchvq.app.cli import main

main()
