from csan_dist.cli.app import main

main()
