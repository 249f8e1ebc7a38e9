"""The standard class names of the benchmarks, by original label, and CIFAR-100's superclasses."""

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]

_CIFAR100_GROUPS = {
    "aquatic_mammals": ["beaver", "dolphin", "otter", "seal", "whale"],
    "fish": ["aquarium_fish", "flatfish", "ray", "shark", "trout"],
    "flowers": ["orchid", "poppy", "rose", "sunflower", "tulip"],
    "food_containers": ["bottle", "bowl", "can", "cup", "plate"],
    "fruit_and_vegetables": ["apple", "mushroom", "orange", "pear", "sweet_pepper"],
    "household_electrical_devices": ["clock", "keyboard", "lamp", "telephone", "television"],
    "household_furniture": ["bed", "chair", "couch", "table", "wardrobe"],
    "insects": ["bee", "beetle", "butterfly", "caterpillar", "cockroach"],
    "large_carnivores": ["bear", "leopard", "lion", "tiger", "wolf"],
    "large_man-made_outdoor_things": ["bridge", "castle", "house", "road", "skyscraper"],
    "large_natural_outdoor_scenes": ["cloud", "forest", "mountain", "plain", "sea"],
    "large_omnivores_and_herbivores": ["camel", "cattle", "chimpanzee", "elephant", "kangaroo"],
    "medium_mammals": ["fox", "porcupine", "possum", "raccoon", "skunk"],
    "non-insect_invertebrates": ["crab", "lobster", "snail", "spider", "worm"],
    "people": ["baby", "boy", "girl", "man", "woman"],
    "reptiles": ["crocodile", "dinosaur", "lizard", "snake", "turtle"],
    "small_mammals": ["hamster", "mouse", "rabbit", "shrew", "squirrel"],
    "trees": ["maple_tree", "oak_tree", "palm_tree", "pine_tree", "willow_tree"],
    "vehicles_1": ["bicycle", "bus", "motorcycle", "pickup_truck", "train"],
    "vehicles_2": ["lawn_mower", "rocket", "streetcar", "tank", "tractor"],
}
CIFAR100_SUPERCLASS = {name: superclass for superclass, names in _CIFAR100_GROUPS.items() for name in names}
CIFAR100_CLASSES = sorted(CIFAR100_SUPERCLASS)

TINY_IMAGENET_CLASSES = [
    "Egyptian cat", "reel", "volleyball", "rocking chair", "lemon", "bullfrog", "basketball", "cliff", "espresso",
    "plunger", "parking meter", "German shepherd", "dining table", "monarch", "brown bear", "school bus", "pizza",
    "guinea pig", "umbrella", "organ", "oboe", "maypole", "goldfish", "potpie", "hourglass", "seashore",
    "computer keyboard", "Arabian camel", "ice cream", "nail", "space heater", "cardigan", "baboon", "snail",
    "coral reef", "albatross", "spider web", "sea cucumber", "backpack", "Labrador retriever", "pretzel",
    "king penguin", "sulphur butterfly", "tarantula", "lesser panda", "pop bottle", "banana", "sock", "cockroach",
    "projectile", "beer bottle", "mantis", "freight car", "guacamole", "remote control", "European fire salamander",
    "lakeside", "chimpanzee", "pay-phone", "fur coat", "alp", "lampshade", "torch", "abacus", "moving van", "barrel",
    "tabby", "goose", "koala", "bullet train", "CD player", "teapot", "birdhouse", "gazelle", "academic gown",
    "tractor", "ladybug", "miniskirt", "golden retriever", "triumphal arch", "cannon", "neck brace", "sombrero",
    "gasmask", "candle", "desk", "frying pan", "bee", "dam", "spiny lobster", "police van", "iPod", "punching bag",
    "beacon", "jellyfish", "wok", "potter's wheel", "sandal", "pill bottle", "butcher shop", "slug", "hog", "cougar",
    "crane", "vestment", "dragonfly", "cash machine", "mushroom", "jinrikisha", "water tower", "chest", "snorkel",
    "sunglasses", "fly", "limousine", "black stork", "dugong", "sports car", "water jug", "suspension bridge", "ox",
    "ice lolly", "turnstile", "Christmas stocking", "broom", "scorpion", "wooden spoon", "picket fence", "rugby ball",
    "sewing machine", "steel arch bridge", "Persian cat", "refrigerator", "barn", "apron", "Yorkshire terrier",
    "swimming trunks", "stopwatch", "lawn mower", "thatch", "fountain", "black widow", "bikini", "plate", "teddy",
    "barbershop", "confectionery", "beach wagon", "scoreboard", "orange", "flagpole", "American lobster", "trolleybus",
    "drumstick", "dumbbell", "brass", "bow tie", "convertible", "bighorn", "orangutan", "American alligator",
    "centipede", "syringe", "go-kart", "brain coral", "sea slug", "cliff dwelling", "mashed potato", "viaduct",
    "military uniform", "pomegranate", "chain", "kimono", "comic book", "trilobite", "bison", "pole", "boa constrictor",
    "poncho", "bathtub", "grasshopper", "walking stick", "Chihuahua", "tailed frog", "lion", "altar", "obelisk",
    "beaker", "bell pepper", "bannister", "bucket", "magnetic compass", "meat loaf", "gondola", "standard poodle",
    "acorn", "lifeboat", "binoculars", "cauliflower", "African elephant",
]  # fmt: skip
