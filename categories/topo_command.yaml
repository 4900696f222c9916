test_categories:
  quick:
    description: Tables, pictures, copied trees and capture.
    test_patterns: ["*"]
    labels: [quick, standard]
