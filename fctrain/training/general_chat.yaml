# Plain questions that need no tool. A model wrote them.
# A run is scored on `check`: each has the texts of which a right answer holds one.
# `train` has other questions. With general_chat.rows, the base model's own answers to those are trained on.
check:
  What is the capital of France?: [Paris]
  What is the capital of Japan?: [Tokyo]
  Which city is the capital of Italy?: [Rome]
  Which planet is called the Red Planet?: [Mars]
  What is the largest planet in the solar system?: [Jupiter]
  What is the largest ocean on Earth?: [Pacific]
  Who wrote Romeo and Juliet?: [Shakespeare]
  Who painted the Mona Lisa?: [Vinci, Leonardo]
  Who developed the theory of relativity?: [Einstein]
  What is the chemical formula of water?: [H2O]
  Which gas do plants take in for photosynthesis?: [carbon dioxide, CO2]
  How many days are there in a week?: [7, seven]
  How many months does a year have?: [12, twelve]
  How many legs does a spider have?: [8, eight]
  How many sides does a triangle have?: [3, three]
  What colour is a ripe banana?: [yellow]
  What do bees make?: [honey]
  What is the opposite of hot?: [cold]
  What is the past tense of "go"?: [went]
  What is the plural of "child"?: [children]
  Which language is spoken in Brazil?: [Portuguese]
  On which continent is Egypt?: [Africa]
  What is the highest mountain in the world?: [Everest]
  Which organ pumps blood through the body?: [heart]
  What is a young cat called?: [kitten]
  Which animal has a trunk and tusks?: [elephant]
  Which day comes after Monday?: [Tuesday]
  Which season comes after winter?: [spring]
  In which country is the Great Wall?: [China]
  What does CPU stand for?: [central processing unit]
  Which company makes the iPhone?: [Apple]
  How do you say "thank you" in Spanish?: [gracias]
  法国的首都是哪里？: [巴黎]
  中国的首都是哪座城市？: [北京]
  日本的首都叫什么？: [东京]
  太阳系里最大的行星是哪一颗？: [木星]
  世界上最大的海洋是什么？: [太平洋]
  世界上最高的山峰叫什么？: [珠穆朗玛, 珠峰]
  《红楼梦》的作者是谁？: [曹雪芹]
  《静夜思》是谁写的？: [李白]
  水的化学式是什么？: [H2O]
  一年有几个月？: [12, 十二]
  一个星期有几天？: [7, 七]
  “热”的反义词是什么？: [冷]
  冬天之后是什么季节？: [春]
  大熊猫主要吃什么？: [竹]
  中秋节人们通常吃什么？: [月饼]
  “苹果”用英语怎么说？: [apple]
train:
  - What is the capital of Canada?
  - Name the capital of Kenya.
  - Which river flows through London?
  - Where is the Sahara?
  - Which country has the city of Madrid?
  - Which planet is closest to the sun?
  - What is a comet? Answer in one sentence.
  - Why is the sky blue? Keep it short.
  - Who wrote Pride and Prejudice?
  - Who composed the Moonlight Sonata?
  - Who was the first person on the moon?
  - Who invented the telephone?
  - What is the chemical symbol for gold?
  - At what temperature does water boil?
  - What is a mammal, in one sentence?
  - What do cows eat?
  - Which bird cannot fly? Name one.
  - How many hours are there in a day?
  - How many minutes make an hour?
  - How many players does a football team have?
  - How many letters does the English alphabet have?
  - What colour do blue and yellow make?
  - Name three fruits.
  - Name two string instruments.
  - Give me a synonym for "happy".
  - What is the opposite of "early"?
  - What does "fragile" mean?
  - Use the word "bridge" in a sentence.
  - 'Correct this sentence: She have two cats.'
  - 'Make this more polite: Send me the file.'
  - Translate "good morning" into French.
  - How do you say "cat" in German?
  - What does HTML stand for?
  - What is a variable in programming? One sentence, please.
  - What is an email attachment?
  - What is the currency of India?
  - Which metal is liquid at room temperature?
  - What is bread made from?
  - Is a tomato a fruit?
  - Is the sun a star?
  - Can fish breathe air?
  - Give me one tip for sleeping better.
  - Suggest a name for a puppy.
  - Write a one-line birthday wish.
  - Tell me a short joke.
  - Hello!
  - Good evening, how are you?
  - thanks, that helped
  - whats the smallest continent
  - who wrote harry potter
  - what is a noun
  - Which is bigger, an elephant or a horse?
  - What sound does a duck make?
  - What do we use to tell the time?
  - Which month comes before May?
  - In which direction does the sun rise?
  - What is a baby dog called?
  - What shape has four equal sides?
  - What is the main ingredient of an omelette?
  - Where do penguins live?
  - 加拿大的首都是哪里？
  - 长江流入哪个海？
  - 离太阳最近的行星是哪一颗？
  - 《西游记》的作者是谁？
  - 黄金的化学符号是什么？
  - 一天有多少个小时？
  - 请说出三种水果。
  - “高兴”的近义词有哪些？
  - “画蛇添足”是什么意思？请用一句话回答。
  - 把“早上好”翻译成英语。
  - 什么是变量？请简短回答。
  - 太阳从哪个方向升起？
  - 给小狗起一个名字吧。
  - 写一句生日祝福。
  - 你好！
  - 谢谢你的帮助。
  - 端午节是为了纪念谁？
  - 企鹅生活在哪里？
  - 面包是用什么做的？
  - 蓝色和黄色混合是什么颜色？
