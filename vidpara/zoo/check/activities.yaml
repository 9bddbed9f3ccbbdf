# What people do in videos, under a phrase that is true of all in its group. Those under "other" have no such phrase.
# "nothing" lists places and things. They are never written, and keep a mere room from counting as an activity in it.
# After changing this file, run benchmarks/fit_check.py.
walking:
  [walking through a doorway, walking down a hallway, walking up the stairs, walking down the stairs,
   walking down a street, crossing a street, walking on a beach, hiking, walking a dog, pushing a stroller,
   walking down a runway]
handling clothes:
  [folding clothes, hanging up clothes, holding clothes, ironing clothes, doing the laundry, washing clothes by hand,
   packing a suitcase]
getting dressed:
  [putting on a jacket, putting on a shirt, putting on shoes, tying shoelaces, tying a tie, putting on a hat]
cleaning:
  [sweeping the floor, mopping the floor, vacuuming the floor, wiping a table, cleaning a window, cleaning a sink,
   cleaning a toilet, washing dishes, loading a dishwasher, taking out the trash, washing a car, polishing shoes]
reading:
  [reading a book, reading a newspaper, looking at papers]
using a computer:
  [using a laptop, working at a computer, typing on a keyboard]
using a phone:
  [looking at a phone, talking on the phone]
smoking:
  [smoking a cigarette, smoking a hookah]
styling hair:
  [brushing hair, drying hair, braiding hair, curling hair, cutting hair, dyeing hair]
shaving:
  [shaving a beard, shaving a leg]
applying cosmetics:
  [putting on makeup, putting on lipstick, painting fingernails, applying lotion]
preparing food:
  [cooking at a stove, stirring a pot, frying food in a pan, boiling water in a pot, chopping vegetables,
   chopping an onion, chopping garlic, chopping herbs, slicing a tomato, cutting fruit, cutting meat, cutting bread,
   cutting a cake, peeling potatoes, cutting potatoes, mashing potatoes, peeling fruit, grating cheese, cracking eggs,
   whisking eggs, mixing ingredients in a bowl, adding ingredients to a pot, seasoning food, kneading dough,
   rolling out dough, baking cookies, decorating a cake, putting a tray in the oven, using a microwave,
   using a blender, making a sandwich, making a salad, making a pizza, making sushi, making an omelette,
   cooking pasta, cooking rice, grilling meat, serving food on a plate, washing vegetables, squeezing a lemon,
   preparing food in a kitchen]
making a drink:
  [making coffee, making tea, mixing a cocktail, pouring a drink]
drinking:
  [drinking from a cup, drinking from a glass, drinking from a bottle, drinking beer]
eating:
  [eating a meal, eating a sandwich, eating a snack, eating ice cream, tasting food]
talking:
  [talking to the camera, giving a speech, giving a presentation, presenting the news,
   presenting the weather forecast, giving an interview, having a conversation, having a meeting, teaching a class,
   showing a product]
painting:
  [painting a picture, painting a wall, painting a fence, painting furniture, spraying paint]
working with tools:
  [hanging wallpaper, plastering a wall, laying tiles, laying bricks, laying a carpet, repairing a roof,
   hammering a nail, using a drill, using a screwdriver, sawing wood, sanding wood, chopping wood, using a chainsaw,
   welding metal, soldering a circuit board, assembling furniture, repairing a computer, repairing a bicycle,
   sharpening a knife]
working on a car:
  [repairing a car engine, changing a tire]
doing handicrafts:
  [knitting, sewing, folding paper, cutting paper, making pottery, making jewelry]
working in a garden:
  [mowing a lawn, trimming a hedge, raking leaves, using a leaf blower, digging in a garden, planting seedlings,
   picking fruit]
handling a dog:
  [playing with a dog, washing a dog, grooming a dog, training a dog, throwing a frisbee to a dog]
riding an animal:
  [riding a horse, jumping a horse over a fence, riding a camel, riding an elephant, riding a bull]
driving:
  [driving a car, racing a car, driving a tractor]
riding a bike:
  [riding a bicycle, riding a mountain bike, doing tricks on a BMX bike, riding a motorcycle, racing a dirt bike]
riding in a boat:
  [driving a boat, sailing a boat, rowing a boat, paddling a canoe, kayaking, rafting down a river]
playing a ball game:
  [playing soccer, playing beach soccer, kicking a ball, throwing a ball, playing basketball,
   playing American football, playing rugby, playing baseball, playing cricket, playing volleyball,
   playing beach volleyball, playing handball, playing dodgeball, playing kickball, playing tennis, playing badminton,
   playing table tennis, playing squash, playing golf, playing croquet, playing field hockey, playing ice hockey,
   playing lacrosse, playing polo, playing water polo, bowling, playing pool]
practicing a combat sport:
  [fencing, boxing, kickboxing, hitting a punching bag, wrestling, sumo wrestling, doing karate, doing judo,
   doing capoeira]
exercising:
  [doing tai chi, doing yoga, stretching, doing aerobics, doing push-ups, doing sit-ups, doing squats, doing pull-ups,
   lifting a barbell, lifting dumbbells, running on a treadmill, riding an exercise bike, using a rowing machine,
   using an elliptical trainer, jumping rope, spinning a hula hoop, doing gymnastics, doing a flip, doing a handstand,
   performing on a balance beam, performing on the parallel bars, performing on the uneven bars,
   performing on a pommel horse]
competing in athletics:
  [running on a track, running a marathon, jumping hurdles, doing a long jump, doing a high jump, pole vaulting,
   throwing a javelin, throwing a discus, doing the shot put, doing the hammer throw]
climbing:
  [climbing a rock face, climbing an indoor wall, climbing a ladder, climbing on monkey bars]
skating:
  [skateboarding, roller skating, ice skating]
riding through the snow:
  [skiing, snowboarding, sledding, riding a snowmobile]
riding on the water:
  [surfing, windsurfing, kitesurfing, water skiing, wakeboarding, riding a jet ski]
performing music:
  [singing, singing on a stage, playing in a band, conducting an orchestra, playing the guitar, playing the piano,
   playing the drums, playing hand drums, playing the violin, playing the cello, playing the flute,
   playing the saxophone, playing the trumpet, playing the harmonica, playing the accordion, playing the bagpipes,
   mixing music]
dancing:
  [dancing ballet, dancing with a partner, belly dancing, breakdancing, dancing in a group]
playing a game:
  [playing cards, playing chess, playing a board game, playing beer pong, playing rock paper scissors,
   playing hopscotch, playing a video game, throwing darts, playing table football, playing shuffleboard]
other:
  [sitting down on a chair, sitting at a table, sitting at a desk, sitting on a sofa, sitting on a bed,
   sitting on the floor, sitting on the stairs, lying on a bed, lying on a sofa, lying on the floor, sleeping,
   opening a door, closing a door, opening a window, looking out of a window, opening the curtains,
   turning on a light, opening a cabinet, opening a closet, opening a drawer, opening a refrigerator, opening a box,
   opening a bag, carrying a box, carrying a bag, putting something on a shelf, taking something from a shelf,
   picking something up from the floor, putting something on a table, getting out of bed, making a bed,
   holding a bottle, holding a cup, holding a plate, holding a box, holding a bag, holding a book, holding a broom,
   holding a camera, holding a ball, holding a tool, holding a toy, holding shoes, holding a pillow,
   holding a blanket, holding a towel, taking off a jacket, putting on glasses, looking in a mirror, watering plants,
   arranging flowers, watching television, writing on paper, taking a picture, using a tablet,
   wearing a virtual reality headset, listening to headphones, wrapping a present, opening a present,
   decorating a Christmas tree, carving a pumpkin, lighting a candle, blowing out candles, taking medicine, laughing,
   crying, sneezing, waving, clapping, hugging someone, kissing someone, shaking hands, holding a baby,
   feeding a baby, playing with toys, brushing teeth, rinsing with mouthwash, washing hands, washing a face,
   washing hair, putting in a contact lens, getting a tattoo, getting a piercing, giving a massage,
   wrapping a bandage, examining a patient, performing surgery, opening a bottle, setting a table,
   writing on a whiteboard, unboxing a product, shopping in a store, paying at a counter, working in a laboratory,
   operating a machine, drawing a picture, scraping ice off a car, waxing skis, shoveling snow, using a hose,
   lighting a campfire, putting up a tent, putting out a fire, petting a cat, clipping a cat's claws, feeding animals,
   milking a cow, brushing a horse, roping a calf, fighting a bull, fishing, fishing through the ice, holding a fish,
   running, getting into a car, riding a bus, riding a scooter, riding a unicycle, pushing a cart, flying a plane,
   flying a drone, floating on a tube, curling on ice, playing paintball, shooting a gun, shooting a bow and arrow,
   arm wrestling, jumping on a trampoline, twirling a baton, cheerleading, pulling a rope in a tug of war,
   walking on a slackline, doing parkour, jumping on stilts, swimming, diving into a pool, jumping into the water,
   scuba diving, skydiving, paragliding, bungee jumping, celebrating a win, receiving a medal, cheering in a crowd,
   marching in a parade, performing on a stage, posing for photos, getting married, juggling, doing a magic trick,
   solving a Rubik's cube, building with blocks, swinging on a swing, going down a slide, going down a water slide,
   riding bumper cars, riding a roller coaster, hitting a piñata, flying a kite, blowing bubbles,
   building a sandcastle, building a snowman, fighting]
nothing:
  [a living room, a bedroom, a kitchen, a bathroom, a hallway, an office, a closet, a staircase, a garage,
   a messy room, a dark room, a door, a person standing in a room, a person standing in a living room,
   a person standing in a bedroom, a person standing in a kitchen, a person standing in a hallway,
   a person standing by a door, a person standing in a street, a person standing outdoors, a group of people standing,
   a face, a hand holding an object, a street, a road, a building, a garden, a forest, a mountain, a beach, a field,
   the sky, a sports ground, a stage, a car, a machine, a plate of food, a dog, a cat, a bird, a horse, a wild animal,
   a cartoon, a painting, a logo, a title card, a page of text, a presentation slide, a website, a blurry picture,
   a person is tidying a room., a person is walking into a room.]
